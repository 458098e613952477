package ledger

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/npu"
)

// idPattern keeps an ID fit for a file name and a CDI device name.
var idPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,127}$`)

func (r Record) validate() error {
	if !idPattern.MatchString(r.ID) {
		return fmt.Errorf("%q is not a valid holder ID", r.ID)
	}
	switch r.Kind {
	case v1alpha1.HolderClaim, v1alpha1.HolderPod, v1alpha1.HolderVM, v1alpha1.HolderForeign:
	default:
		return fmt.Errorf("%q is not a kind of holder", r.Kind)
	}
	if r.Reboots < 0 || r.Reboots > maxReboots {
		return fmt.Errorf("it counts %d reboots, and the limit is %d: recreate the pod", r.Reboots, maxReboots)
	}
	if len(r.Devices) == 0 {
		return errors.New("it lists no device")
	}
	for _, address := range r.AllDevices().Union(r.Grouped()) {
		if parsed, err := npu.ParseAddress(string(address)); err != nil || parsed != address {
			return fmt.Errorf("%q is not a PCI address", address)
		}
	}
	var grouped npu.Set
	for _, group := range r.Groups {
		isSortedSet := group.Equal(npu.NewSet(group...))
		if !isSortedSet || !group.Overlaps(r.ExclusiveDevices()) || group.Overlaps(grouped) {
			return fmt.Errorf("the group of %s does not fit its devices", group)
		}
		grouped = grouped.Union(group)
	}
	return nil
}

type stored struct {
	Version int `json:"version"`
	Record
}

func encode(record Record) ([]byte, error) {
	if err := record.validate(); err != nil {
		return nil, err
	}
	data, err := json.Marshal(stored{formatVersion, record})
	return append(data, '\n'), err
}

func decode(id string, data []byte) (Record, error) {
	var s stored
	if err := json.Unmarshal(data, &s); err != nil {
		return Record{}, err
	}
	if s.Version != formatVersion {
		return Record{}, fmt.Errorf("its format is version %d, and this release reads version %d",
			s.Version, formatVersion)
	}
	if s.ID != id {
		return Record{}, fmt.Errorf("it belongs to %q", s.ID)
	}
	return s.Record, s.validate()
}
