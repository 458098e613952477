package hook

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	oci "github.com/opencontainers/runtime-spec/specs-go"

	"rbln-npu-operator/pkg/internal/node/ocibundle"
	"rbln-npu-operator/pkg/internal/rbln"
)

// The hook's commands. Each is followed by the agent's run directory and a claim's UID.
const (
	// CommandCheck runs as a createRuntime hook, and fails if the container must not start.
	CommandCheck = "check"
	// CommandStopped runs as a poststop hook, and lets the agent regroup before the next container starts.
	CommandStopped = "stopped"
)

// Timeout is the time after which the container runtime should give up on the hook.
const Timeout = time.Minute

// Args returns the hook's arguments, beginning with the program's name.
func Args(command, runDir, claimUID string) []string {
	return []string{rbln.Hook, command, runDir, claimUID}
}

// Hook checks the containers of one host.
type Hook struct {
	// Root is where the host's root is.
	Root string
	// DeviceWait is how long a start waits for a device that may only be resetting. A refusal ends a pod
	// that never restarts, and costs any other a back-off.
	DeviceWait time.Duration
	// AgentWait is how long the start of an init container waits for an agent that is restarting.
	AgentWait time.Duration
}

// Run carries out a command from [Args]. state has the container's state, as the runtime writes it to a hook.
func (h Hook) Run(args []string, state io.Reader) error {
	isCommand := func(arg string) bool { return arg == CommandCheck || arg == CommandStopped }
	if len(args) != 4 || !isCommand(args[1]) {
		return errors.New("only the container runtime runs this program, as: " +
			rbln.Hook + " check|stopped RUN_DIR CLAIM_UID")
	}
	command, runDir, claimUID := args[1], args[2], args[3]
	if command == CommandStopped {
		// This command never fails, because that would only keep the container from being removed. The agent also
		// notices stopped containers without being told.
		notifyAgent(dialAgent(runDir, 0), Notice{Event: Stopped, Claim: claimUID}, stoppedTimeout)
		return nil
	}
	var container oci.State
	if err := json.NewDecoder(state).Decode(&container); err != nil {
		return fmt.Errorf("read the container's state: %w", err)
	}
	config, err := ocibundle.Read(container.Bundle)
	if err != nil {
		return err
	}
	claimUIDs := claimsOf(config)
	if len(claimUIDs) == 0 {
		claimUIDs = []string{claimUID}
	}
	// The runtime runs the hook once for each claim, and the first run checks them all.
	if claimUIDs[0] != claimUID {
		return nil
	}
	notice := Notice{Claim: claimUID, PodUID: config.PodUID, Container: config.Name, ContainerID: container.ID}
	return h.checkAndNotify(runDir, config, claimUIDs, notice)
}

// claimsOf returns the UIDs of the claims whose CDI specs the runtime has applied to a container.
func claimsOf(config ocibundle.Config) (uids []string) {
	for _, hook := range config.Hooks {
		if filepath.Base(hook.Path) == rbln.Hook && len(hook.Args) == 4 {
			uids = append(uids, hook.Args[3])
		}
	}
	return uids
}

func (h Hook) checkAndNotify(runDir string, config ocibundle.Config, claimUIDs []string, notice Notice) error {
	staged, err := h.checkWithRetry(runDir, config, claimUIDs)
	switch {
	case err != nil:
		notice.Event = Refused
		notifyAgent(dialAgent(runDir, 0), notice, refusedTimeout)
	case staged:
		// If the agent does not hear of this start, the pod's next container is refused for its group.
		notice.Event = Starting
		notifyAgent(dialAgent(runDir, h.AgentWait), notice, startingTimeout)
	}
	return err
}

// checkWithRetry repeats the check while a device is unusable or the agent is repairing a claim. It also
// reports whether one of the claims is staged.
func (h Hook) checkWithRetry(runDir string, config ocibundle.Config, claimUIDs []string) (staged bool, err error) {
	deadline := time.Now().Add(h.DeviceWait)
	for {
		claims, err := readClaims(runDir, claimUIDs)
		if err == nil {
			err = h.check(config, claims)
		}
		transient := errors.As(err, new(*unusableError)) || errors.Is(err, fs.ErrNotExist)
		if !transient || !time.Now().Before(deadline) {
			return slices.ContainsFunc(claims, func(claim Claim) bool { return claim.Staged }), err
		}
		time.Sleep(h.DeviceWait / 50)
	}
}

func readClaims(runDir string, uids []string) (claims []Claim, err error) {
	for _, uid := range uids {
		claim, err := ReadClaim(runDir, uid)
		if err != nil {
			return nil, err
		}
		claims = append(claims, claim)
	}
	return claims, nil
}
