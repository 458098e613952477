package rds

import "testing"

func TestAnEmptiedListLeavesTheDrivesWithTheirFirstUser(t *testing.T) {
	drives := &Drives{StateDir: t.TempDir(), Namespaces: []string{"first"}}
	if drives.Grant("other") == nil || drives.Grant("first") != nil {
		t.Fatal("the list is not followed")
	}
	drives.Namespaces = nil
	if drives.Grant("other") == nil || drives.Grant("") == nil || drives.Grant("first") != nil {
		t.Error("the drives have not stayed with the first namespace")
	}
}
