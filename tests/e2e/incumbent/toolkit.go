package incumbent

import (
	"errors"
	"fmt"
	"os"
	"path"

	"rbln-npu-operator/tests/sim"
)

const (
	validations = "/run/rbln/validations/"
	toolkitSpec = "/run/cdi/rbln.yaml"
	// hook does nothing here, but a container whose spec names it cannot start once it has gone.
	hook = "/usr/local/bin/rbln-cdi-hook"
)

const librariesSpec = `cdiVersion: 0.5.0
kind: %s
devices:
  - name: %s
    containerEdits:
      mounts: [{hostPath: %s, containerPath: /usr/local/lib/rbln/%s, options: [ro, nosuid, nodev, bind]}]
      hooks: [{hookname: createContainer, path: ` + hook + `, args: [rbln-cdi-hook, update-ldcache, --folder, /usr/local/lib/rbln]}]
`

// libraries returns a CDI spec whose one device has a library of the node's driver, and the hook.
func (n node) libraries(kind, device string) (string, error) {
	library := sim.LibraryDir(sim.Ubuntu) + "/librbln-ml.so.1.0.0"
	if _, err := os.Stat(n.Root() + validations + ".driver-ctr-ready"); err == nil {
		library = sim.DriverRoot + library
	}
	_, err := os.Stat(n.Root() + library)
	return fmt.Sprintf(librariesSpec, kind, device, library, path.Base(library)), err
}

// remove returns a function that deletes files of the node.
func (n node) remove(files ...string) func() {
	return func() {
		for _, file := range files {
			_ = os.Remove(n.Root() + file) // a successor may have
		}
	}
}

func (n node) runToolkit() (stop func(), err error) {
	spec, err := n.libraries("rebellions.ai/npu", "runtime")
	if err != nil {
		return nil, err
	}
	return n.remove(toolkitSpec, hook), errors.Join(n.write(hook, "#!/bin/sh\n"), os.Chmod(n.Root()+hook, 0o755), n.write(toolkitSpec, spec))
}

func (n node) runValidator() (stop func(), err error) {
	driver, toolkit := validations+"driver-ready", validations+"toolkit-ready"
	return n.remove(driver, toolkit), errors.Join(n.write(driver, "RBLN_CTK_DAEMON_HOST_ROOT=/host\n"), n.write(toolkit, ""))
}
