package kernel

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"
)

// stateDir is below /dev because that is writable, ends with the boot, and is
// shared with a driver container's root.
const stateDir = "dev/.npu-sim"

// Kernel is the simulated kernel of the machine whose root directory it names.
// Any number of goroutines and processes may use one at once.
//
// rbln-smi may be killed at any point, yet a real kernel finishes a change or
// never starts it. So the state alternates between two slots, and a two-byte
// head names the valid one and says whether the files may differ from it.
type Kernel struct{ Root string }

// ErrNotBooted means that there is no simulated kernel below the root.
var ErrNotBooted = errors.New("the simulated machine is not running")

func (k Kernel) file(name string) string { return filepath.Join(k.Root, stateDir, name) }

// lock opens a file of the state directory; closing it releases the lock.
func (k Kernel) lock(name string) (*os.File, error) {
	f, err := os.OpenFile(k.file(name), os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: %w", ErrNotBooted, err)
	} else if err != nil {
		return nil, err
	}
	for {
		if err = syscall.Flock(int(f.Fd()), syscall.LOCK_EX); !errors.Is(err, syscall.EINTR) {
			break
		}
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// Serially runs fn while no other caller of Serially runs.
func (k Kernel) Serially(fn func() error) error {
	f, err := k.lock("serial")
	if err != nil {
		return err
	}
	return errors.Join(fn(), f.Close())
}

// Boot starts the kernel afresh, in place of any that ran before.
func (k Kernel) Boot(spec Spec) error {
	s := &State{Spec: spec, Groups: map[int]*Group{}}
	s.Spec.Chips = nil
	for _, c := range spec.Chips {
		s.Devices = append(s.Devices, devicesOf(c)...)
	}
	if old, err := k.Read(); err == nil {
		s.Loads, s.Epoch = old.Loads, old.Epoch+1
		if err := k.Halt(); err != nil {
			return err
		}
		if err := apply(k.Root, old.allFiles(), nil); err != nil {
			return err
		}
	}
	if !spec.Unloaded && spec.Driver != DriverNone {
		if err := s.Load(); err != nil {
			return err
		}
	}
	data, err := json.Marshal(s)
	if err != nil {
		return err
	}
	for _, dir := range []string{stateDir, "sys/bus/pci/devices", "sys/bus/pci/drivers", "sys/class", "sys/module"} {
		if err := os.MkdirAll(filepath.Join(k.Root, dir), 0o755); err != nil {
			return err
		}
	}
	return errors.Join(
		apply(k.Root, nil, s.allFiles()),
		os.WriteFile(k.file("slot0"), append(data, '\n'), 0o644),
		os.WriteFile(k.file("slot1"), nil, 0o644),
		os.WriteFile(k.file("serial"), nil, 0o644),
		k.ResetCalls(),
		os.WriteFile(k.file("head.new"), []byte{0, 0}, 0o644),
		os.Rename(k.file("head.new"), k.file("head")),
	)
}

// Halt releases hung readers and stops the kernel, so that nothing writes below the root any more.
func (k Kernel) Halt() error {
	err := k.Change(func(s *State) error {
		for _, d := range s.Devices {
			if d.Reads == ReadsHang {
				d.Reads = ""
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return k.Update(func(*State) error { return os.Remove(k.file("head")) })
}

// Read returns the current state.
func (k Kernel) Read() (state *State, err error) {
	err = k.Update(func(s *State) error { state = s; return nil })
	return state, err
}

// Update runs fn, which may change groups and faults. An error from it changes nothing.
func (k Kernel) Update(fn func(*State) error) error { return k.transact((*State).groupFiles, fn) }

// Change is like Update, but slower, and fn may change anything.
func (k Kernel) Change(fn func(*State) error) error {
	return k.transact((*State).allFiles, func(s *State) error {
		k.readOverrides(s)
		return fn(s)
	})
}

func (k Kernel) transact(render func(*State) tree, fn func(*State) error) (err error) {
	lock, err := k.lock("head")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lock.Close()) }()
	if _, err := os.Stat(k.file("head")); err != nil {
		return ErrNotBooted // halted while we waited
	}
	var head [2]byte
	if _, err := lock.ReadAt(head[:], 0); err != nil {
		return err
	}
	slot, dirty := head[0], head[1] != 0
	old, err := os.ReadFile(k.file("slot" + strconv.Itoa(int(slot))))
	if err != nil {
		return err
	}
	old, _, _ = bytes.Cut(old, []byte("\n"))
	s := &State{}
	if err := json.Unmarshal(old, s); err != nil {
		return fmt.Errorf("decode the kernel's state: %w", err)
	}
	before := render(s)
	if dirty {
		if err := k.repair(s); err != nil {
			return err
		}
	}
	for _, g := range s.Groups {
		if g.NodeDue <= time.Now().UnixNano() {
			g.NodeDue = 0
		}
	}
	if err := fn(s); err != nil {
		return err
	}
	data, err := json.Marshal(s)
	if err != nil || (!dirty && bytes.Equal(data, old)) {
		return err
	}
	slot ^= 1
	if err := overwrite(k.file("slot"+strconv.Itoa(int(slot))), append(data, '\n')); err != nil {
		return err
	}
	if _, err := lock.WriteAt([]byte{slot, 1}, 0); err != nil {
		return err
	}
	if err := apply(k.Root, before, render(s)); err != nil {
		return err
	}
	_, err = lock.WriteAt([]byte{slot, 0}, 0)
	return err
}

// overwrite does not truncate, which would make some file systems flush.
func overwrite(path string, data []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	return errors.Join(err, f.Close())
}

// repair finishes the group change of a process that was killed.
func (k Kernel) repair(s *State) error {
	nodes, err := os.ReadDir(filepath.Join(k.Root, "dev"))
	if err != nil {
		return err
	}
	found := tree{}
	for _, node := range nodes {
		if ok, _ := filepath.Match("rsd[0-9]*", node.Name()); ok {
			found["dev/"+node.Name()] = entry{kind: kindNode}
		}
	}
	return apply(k.Root, found, s.groupFiles())
}

// RecordCall notes a run of rbln-smi.
func (k Kernel) RecordCall(args []string) error {
	line, err := json.Marshal(args)
	if err != nil {
		return err
	}
	f, err := os.OpenFile(k.file("calls"), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = f.Write(append(line, '\n'))
	return errors.Join(err, f.Close())
}

// Calls returns the arguments of each recorded run.
func (k Kernel) Calls() ([][]string, error) {
	data, err := os.ReadFile(k.file("calls"))
	if err != nil {
		return nil, err
	}
	var calls [][]string
	for line := range bytes.Lines(data[:bytes.LastIndexByte(data, '\n')+1]) {
		var args []string
		if err := json.Unmarshal(line, &args); err != nil {
			return nil, err
		}
		calls = append(calls, args)
	}
	return calls, nil
}

// ResetCalls forgets the recorded runs.
func (k Kernel) ResetCalls() error { return os.WriteFile(k.file("calls"), nil, 0o644) }
