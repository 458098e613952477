package probe

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"

	"golang.org/x/sys/unix"
)

const usage = `usage: npu-probe [COMMAND]
  (none)                 print a report, then wait for SIGTERM
  once                   print the report
  json                   print it as JSON
  open DEVICE...         print "allowed" or "denied" for each PATH or MAJOR:MINOR; numbers need CAP_MKNOD
  imitate NUMBER NAME    make a /dev/rsd0 with that MAJOR:MINOR, take that process name, then wait for SIGTERM
  linger                 ignore SIGTERM
  run CMD...             run a command found on PATH
  pause                  wait for SIGTERM`

// Main runs npu-probe:
//
//	npu-probe                        print a Report, then wait for SIGTERM
//	npu-probe once                   print it and end
//	npu-probe json                   print it as JSON
//	npu-probe open DEVICE...         print Allowed or Denied for each PATH or MAJOR:MINOR, or fail
//	npu-probe imitate NUMBER NAME    look like a user of another container's RSD group
//	npu-probe linger                 ignore SIGTERM
//	npu-probe run CMD...             become a command found on PATH
//	npu-probe pause                  be a pod's sandbox
func Main(args []string) error {
	if len(args) == 0 {
		stop := stopSignal() // Tests take the report to mean that a SIGTERM will be handled.
		fmt.Print(look())
		<-stop
		return nil
	}
	switch command, rest := args[0], args[1:]; {
	case command == "once" && len(rest) == 0:
		fmt.Print(look())
		return nil
	case command == "json" && len(rest) == 0:
		return json.NewEncoder(os.Stdout).Encode(look())
	case command == "open" && len(rest) > 0:
		for _, device := range rest {
			if err := printAccess(device); err != nil {
				return err
			}
		}
		return nil
	case command == "imitate" && len(rest) == 2:
		return imitate(rest[0], rest[1])
	case command == "linger" && len(rest) == 0:
		for range stopSignal() {
			fmt.Println("ignoring a signal")
		}
		return nil
	case command == "run" && len(rest) > 0:
		path, err := exec.LookPath(rest[0])
		if err != nil {
			return err
		}
		return unix.Exec(path, rest, os.Environ())
	case command == "pause" && len(rest) == 0:
		signal.Ignore(unix.SIGCHLD) // The kernel then reaps the orphans of a shared PID namespace.
		<-stopSignal()
		return nil
	}
	return errors.New(usage)
}

func stopSignal() <-chan os.Signal {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, unix.SIGTERM, unix.SIGINT)
	return stop
}

func printAccess(device string) error {
	path := device
	var major, minor uint32
	if _, err := fmt.Sscanf(device, "%d:%d", &major, &minor); err == nil {
		// /dev is writable and allows devices even where the root does not.
		path = fmt.Sprintf("/dev/npu-probe-%d", os.Getpid())
		if err := unix.Mknod(path, unix.S_IFCHR|0o600, int(unix.Mkdev(major, minor))); err != nil {
			return fmt.Errorf("create a node for %s (it takes root with CAP_MKNOD): %w", device, err)
		}
		defer func() { _ = os.Remove(path) }()
	}
	access := open(path)
	if access != Allowed && access != Denied {
		return fmt.Errorf("open %s: %s", device, access)
	}
	fmt.Println(access)
	return nil
}

// imitate does all that a container with no NPU can do to look like a user of an RSD group.
func imitate(number, name string) error {
	stop := stopSignal()
	var major, minor uint32
	if _, err := fmt.Sscanf(number, "%d:%d", &major, &minor); err != nil {
		return fmt.Errorf("%q is not MAJOR:MINOR: %w", number, err)
	}
	if err := unix.Mknod(groupPath, unix.S_IFCHR|0o666, int(unix.Mkdev(major, minor))); err != nil {
		return fmt.Errorf("create %s (it takes root with CAP_MKNOD): %w", groupPath, err)
	}
	// The device cgroup does not check O_PATH, so the node shows among the process's open files.
	if _, err := unix.Open(groupPath, unix.O_PATH, 0); err != nil {
		return err
	}
	if err := os.WriteFile("/proc/self/comm", []byte(name), 0); err != nil {
		return err
	}
	<-stop
	return nil
}
