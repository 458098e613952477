package npu

import (
	"cmp"
	"errors"
	"fmt"
)

// StatusProblem says why a device cannot be used, given the result of reading its status attribute in sysfs.
// It returns nothing for a device that is ready.
func StatusProblem(status string, readErr error) string {
	switch {
	case readErr != nil:
		return "its status cannot be read: " + cmp.Or(errors.Unwrap(readErr), readErr).Error()
	case status == "0":
		return ""
	case status == "1":
		return "it is being reset"
	}
	// Driver releases agree only on the meaning of 0 and 1, so any other status is quoted and not named.
	return fmt.Sprintf("the driver reports a fault or a reset (status %.20q)", status)
}
