// Command rbln-smi stands in for the vendor's tool beside the stand-in kernel module. It is test code, and knows only
// the commands that list devices and change groups.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

const groupControl = "/sys/bus/pci/drivers/rebellions/standin_groups"

type inventory struct {
	DriverVersion string     `json:"KMD_version"`
	Devices       []device   `json:"devices"`
	Contexts      []struct{} `json:"contexts"`
}

type device struct {
	// Index counts within the device's group.
	Index   int    `json:"npu"`
	Product string `json:"name"`
	Serial  string `json:"sid"`
	UUID    string `json:"uuid"`
	Name    string `json:"device"`
	Status  string `json:"status"`
	Group   string `json:"group_id"`
	PCI     struct {
		Address string `json:"bus_id"`
	} `json:"pci"`
}

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "rbln-smi:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	version, err := os.ReadFile("/sys/module/rebellions/version")
	if err != nil {
		return errors.New("the driver is not loaded")
	}
	switch line := strings.Join(args, " "); {
	case line == "--version":
		_, err = os.Stdout.Write(version)
	case line == "-j", line == "-g -j":
		err = json.NewEncoder(os.Stdout).Encode(list(strings.TrimSpace(string(version))))
	case line == "group --help":
		_, err = fmt.Println("group -c ID -a LIST: create a group of the NPUs at each PCI address\ngroup -d LIST: destroy groups")
	case len(args) == 5 && strings.HasPrefix(line, "group -c ") && args[3] == "-a":
		err = os.WriteFile(groupControl, fmt.Append(nil, "create ", args[2], " ", args[4]), 0)
	case len(args) == 3 && strings.HasPrefix(line, "group -d "):
		for id := range strings.SplitSeq(args[2], ",") {
			err = errors.Join(err, os.WriteFile(groupControl, []byte("destroy "+id), 0))
		}
	default:
		err = fmt.Errorf("the stand-in does not know %q", line)
	}
	return err
}

func list(version string) inventory {
	all := inventory{DriverVersion: version, Devices: []device{}, Contexts: []struct{}{}}
	members := map[string]int{}
	dirs, _ := filepath.Glob("/sys/class/rebellions/rbln*") // The pattern is valid.
	for _, dir := range dirs {
		read := func(attribute string) string {
			text, _ := os.ReadFile(filepath.Join(dir, attribute)) // The chip may have just been unbound.
			return strings.TrimSpace(string(text))
		}
		d := device{
			Name: filepath.Base(dir), Product: read("card_name"), Serial: read("serial_id"), UUID: read("unique_id"),
			Group: read("standin_group"), Status: "fault",
		}
		d.Index, d.PCI.Address = members[d.Group], read("pci_addr")
		members[d.Group]++
		if isReady(dir) {
			d.Status = "normal"
		}
		all.Devices = append(all.Devices, d)
	}
	return all
}

// isReady avoids package os, which would wait for ever on a status that gives EAGAIN.
func isReady(dir string) bool {
	fd, err := syscall.Open(filepath.Join(dir, "status"), syscall.O_RDONLY, 0)
	if err != nil {
		return false
	}
	defer func() { _ = syscall.Close(fd) }()
	var status [1]byte
	_, err = syscall.Read(fd, status[:])
	return err == nil && status[0] == '0'
}
