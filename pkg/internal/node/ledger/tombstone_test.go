package ledger_test

import (
	"errors"
	"os"
	"syscall"
	"testing"

	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/npu"
)

func TestDeleteOnAReadOnlyDisk(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("mounting a file system needs root")
	}
	state, run := t.TempDir(), t.TempDir()
	must(t, syscall.Mount("tmpfs", state, "tmpfs", 0, "size=1m"))
	t.Cleanup(func() { must(t, syscall.Unmount(state, syscall.MNT_DETACH)) })
	l := open(t, state, run)
	must(t, errors.Join(l.Put(claim("ended", npu.Set{a})), l.Put(claim("again", npu.Set{b}))))

	must(t, syscall.Mount("", state, "", syscall.MS_REMOUNT|syscall.MS_RDONLY, ""))
	must(t, errors.Join(l.Delete("ended"), l.Delete("again"), l.Delete("unknown"), l.Close()))
	l = open(t, state, run)
	if len(l.Records()) > 0 || !ledger.IsEmpty(run) {
		t.Fatalf("deleted records came back: %v", l.Records())
	}

	// A holder that is recorded again outlives its tombstone, before and after RestoreFiles.
	must(t, syscall.Mount("", state, "", syscall.MS_REMOUNT, ""))
	must(t, errors.Join(l.Put(claim("again", npu.Set{c})), l.Close()))
	for _, runDir := range []string{run, t.TempDir()} {
		l = open(t, state, runDir)
		if records := l.Records(); len(records) != 1 || !records[0].ExclusiveDevices().Equal(npu.Set{c}) {
			t.Errorf("records = %v, want only the one that was stored again", records)
		}
		_, err := l.RestoreFiles()
		must(t, errors.Join(err, l.Close()))
	}
}
