// Package prepare gives devices to holders and takes them back. Both APIs go through its Manager.
//
// The ledger is the truth. A record is durable before hardware is touched, and groups and CDI specs are derived from
// the records, so a crash between any two steps can be repaired.
package prepare

import (
	"fmt"
	"maps"
	"sync"
	"time"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/inject"
	"rbln-npu-operator/pkg/internal/node/inventory"
	"rbln-npu-operator/pkg/internal/node/keyedlock"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/rsd"
	"rbln-npu-operator/pkg/internal/node/smi"
	"rbln-npu-operator/pkg/internal/node/timeouts"
	"rbln-npu-operator/pkg/internal/node/usage"
	"rbln-npu-operator/pkg/internal/npu"
)

// Config is what a Manager needs of the node.
type Config struct {
	// Config has the host's root and directories, and the settings of the Injector.
	inject.Config
	SMI       smi.Client
	Inventory *inventory.Inventory
	Timeouts  timeouts.Timeouts

	// OtherPods is for the [usage.Checker], and the next three are for [usage.Containers].
	OtherPods  func() map[string]string
	PodDevices func(uid string) (devices npu.Set, known bool)
	Kill       func(host.User) (killed bool, err error)
	Stopped    func(podUID, container, reason string)
	// Blocked is told of a container that keeps a holder from being unprepared. It must not wait.
	Blocked func(*host.Container)
	// Changed is called when Holders or Problems may have a new answer.
	Changed func()
}

// Manager prepares, unprepares and repairs the holders of one node. It is safe for concurrent use.
type Manager struct {
	Config
	Gate       *Gate
	Injector   *inject.Injector
	Containers *usage.Containers

	ledger       *ledger.Ledger
	lost         *ledger.LostRecords
	groups       *rsd.Manager
	usage        *usage.Checker
	foreignUsers *usage.Monitor
	// locks has a lock for each holder, by ID. It is held for the whole of a prepare, an unprepare or a repair.
	locks keyedlock.Locks
	// deletions counts the deletions of groups that go on in the background.
	deletions sync.WaitGroup

	// repairing is held for a repair. It guards the fingerprint of the hardware that the last repair verified,
	// and the text of that repair's failures.
	repairing sync.Mutex
	hardware  string
	failures  string

	// mu guards the fields below. No other lock is taken under it.
	mu           sync.Mutex
	repairedOnce bool
	problems     []error
	repairs      map[string]int
	// unrepaired says, by ID, why the last repair took a holder's CDI spec or links away.
	unrepaired map[string]error
	// groupedAs has the binding that each device had when its group was last read back.
	groupedAs map[npu.Address]inventory.Binding
	// closedUsers has the last process that was found in each closed group, by the group's first member.
	closedUsers map[npu.Address]*usage.InUseError
	// preparedAt is when each holder was last given its devices, or first seen by this agent.
	preparedAt map[string]time.Time
}

// Open reads the ledger. It touches no hardware.
func Open(config Config) (*Manager, error) {
	injector := inject.New(config.Config)
	records, err := ledger.Open(config.StateDir, config.RunDir)
	if err != nil {
		return nil, err
	}
	m := &Manager{
		Config: config, Injector: injector, ledger: records, lost: findLostRecords(records, injector),
		Gate:        &Gate{ledger: records, inventory: config.Inventory, changed: config.Changed},
		groups:      rsd.New(config.Root, config.SMI, config.RunDir, records.Groups()),
		repairs:     map[string]int{repairedRecord: 0, repairedGroup: 0, repairedSpec: 0},
		groupedAs:   map[npu.Address]inventory.Binding{},
		closedUsers: map[npu.Address]*usage.InUseError{},
		preparedAt:  map[string]time.Time{},
	}
	m.groups.NodeTimeout, m.groups.VendorLockTimeout = config.Timeouts.GroupNode, config.Timeouts.VendorLock
	m.usage = &usage.Checker{
		Root: config.Root, Inventory: config.Inventory, Groups: m.groups, Ledger: records, Lost: m.lost, OtherPods: config.OtherPods,
	}
	m.foreignUsers = &usage.Monitor{Checker: m.usage, Interval: config.Timeouts.UsersRecheck, Changed: config.Changed}
	m.Containers = &usage.Containers{
		Checker: m.usage, Timeouts: config.Timeouts, PodDevices: config.PodDevices, Kill: config.Kill, Stopped: config.Stopped,
		Paused: m.Gate.isPaused, Changed: config.Changed,
	}
	m.groups.DanglingNodes = m.Containers.DanglingGroups
	for _, record := range records.Records() {
		m.reserveGroups(record)
		m.preparedAt[record.ID] = time.Now()
		// A chip that was bound anew while no agent ran is then known to have left its group, even if rbln-smi cannot be read.
		maps.Copy(m.groupedAs, injector.VerifiedBindings(record.ID))
	}
	return m, nil
}

// findLostRecords finds the damaged records and the deleted ones. The injector's files are written after their record
// and removed before it, so files without a record mean that the record was deleted.
func findLostRecords(records *ledger.Ledger, injector *inject.Injector) *ledger.LostRecords {
	reasons := records.Damaged()
	for _, id := range injector.Holders() {
		if _, recorded := records.Get(id); !recorded && reasons[id] == nil {
			reasons[id] = fmt.Errorf("the ledger record %s has been deleted", id)
		}
	}
	return ledger.NewLostRecords(reasons)
}

// Close lets another agent take over.
func (m *Manager) Close() error {
	m.deletions.Wait()
	return m.ledger.Close()
}

// Record finds a holder's record.
func (m *Manager) Record(id string) (ledger.Record, bool) { return m.ledger.Get(id) }

// Records lists the holders that we gave devices to.
func (m *Manager) Records() []ledger.Record { return m.ledger.Records() }

// Holders is Records, plus a stand-in without an ID for each user of devices that has no readable record.
func (m *Manager) Holders() []ledger.Record {
	// A foreign user leaves that list only after it has a record, so in this order it is never missed.
	foreign := m.foreignUsers.Users()
	holders := append(m.ledger.Records(), foreign...)
	return append(holders, m.Containers.StandIns(holders)...)
}

// LostRecords lists the IDs of the holders whose records are lost. Prepare or Unprepare takes an ID off the list.
func (m *Manager) LostRecords() []string { return m.lost.IDs() }

func (m *Manager) markRecovered(id string) {
	if m.lost.MarkRecovered(id) {
		m.foreignUsers.Invalidate()
	}
}
