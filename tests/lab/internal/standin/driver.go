package standin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	hostRunDir    = "/host/run/rbln"
	publishedRoot = hostRunDir + "/driver"
	stateFile     = hostRunDir + "/rbln-driver.state"
	bindingFile   = "/etc/rebellions/rblnfs-bind.conf"
)

// driver leaves the module loaded and its root mounted when it ends.
func driver(ctx context.Context) error {
	version, err := os.ReadFile(VersionFile)
	if err != nil {
		return err
	}
	dir, file := os.Getenv("RBLN_DRIVER_READY_DIR"), os.Getenv("RBLN_DRIVER_READY_FILE")
	if dir == "" || file == "" {
		return errors.New("RBLN_DRIVER_READY_DIR and RBLN_DRIVER_READY_FILE must be set")
	}
	if exists(BrokenFile) {
		return errors.New("could not insert module rebellions: Invalid module format")
	}
	keepsState, digest := exists(KeepsStateFile), os.Getenv("DRIVER_CONFIG_DIGEST")
	if keepsState {
		if err := checkNewerContract(digest, filepath.Join(dir, file)); err != nil {
			return err
		}
	}
	// The firmware's update needs the module out of the way.
	if state, _ := os.ReadFile(stateFile); !keepsState || strings.TrimSpace(string(state)) != digest {
		if err := imageModule().unload(); err != nil {
			return fmt.Errorf("the image was started over a busy module: %w", err)
		}
	}
	if err := bindDrives(); err != nil {
		return err
	}
	if err := imageModule().ensureLoaded(string(version)); err != nil {
		return fmt.Errorf("load the module, which takes the node's /dev and /sys: %w", err)
	}
	if err := unix.Mount("/", publishedRoot, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return fmt.Errorf("mount the root file system at %s: %w", publishedRoot, err)
	}
	nodes, _ := filepath.Glob("/dev/rbln*") // The pattern is valid.
	if !slices.ContainsFunc(nodes, func(node string) bool { return !strings.HasPrefix(node, "/dev/rblnfs") }) {
		return errors.New("the module has created no device node")
	}
	if keepsState {
		if err := os.WriteFile(stateFile, []byte(digest+"\n"), 0o644); err != nil {
			return err
		}
	}
	if err := os.WriteFile(filepath.Join(dir, file), nil, 0o644); err != nil {
		return err
	}
	fmt.Printf("Driver %s is installed\n", version)
	<-ctx.Done()
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// checkNewerContract refuses a pod that is not laid out as the newer images expect.
func checkNewerContract(digest, readyFile string) error {
	mounts, err := os.ReadFile("/proc/self/mounts")
	switch {
	case err != nil:
		return err
	case !strings.Contains(string(mounts), " "+hostRunDir+" "):
		return errors.New("the host's /run/rbln is not mounted whole at " + hostRunDir)
	case digest == "":
		return errors.New("DRIVER_CONFIG_DIGEST is not set")
	case exists(readyFile) || exists("/run/rbln/validations/.driver-ctr-ready"):
		return errors.New("a marker says that the driver is ready before it has been installed")
	}
	return nil
}

var targets = regexp.MustCompile(`^TARGET_BDFS="([0-9a-f:. ]+)"\n?$`)

// bindDrives only prints the drives. It fails where the real image would choose drives by itself, and wipe them.
func bindDrives() error {
	if os.Getenv("RBLN_RDS_BINDING") != "enabled" {
		return nil
	}
	content, _ := os.ReadFile(bindingFile)
	match := targets.FindSubmatch(content)
	if match == nil {
		return fmt.Errorf("every unprotected drive would be wiped, since %s has %q", bindingFile, content)
	}
	fmt.Printf("Bound the drives %s\n", match[1])
	return nil
}
