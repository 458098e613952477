// Package standin replaces the programs that the lab cannot run: those of the vendor's driver and
// rbln-smd images, and a node's reboot and systemctl. They keep the real ones' contracts and know
// nothing of the product.
package standin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"slices"

	"golang.org/x/sys/unix"
)

// Paths in the images.
const (
	DriverProgram = "/opt/rebellions/bin/rbln-driver"
	SMDProgram    = "/usr/bin/rbln-smd"
	VersionFile   = "/opt/rebellions/version"
	// BrokenFile, where it exists, makes the module fail to load.
	BrokenFile = "/opt/rebellions/broken"
	// KernelModuleFile, where it exists, is for the real kernel, and the images then leave the simulator alone.
	KernelModuleFile = "/opt/rebellions/rebellions.ko"
	// KeepsStateFile marks an image of the newer kind, which can start over a module that it has loaded.
	KeepsStateFile = "/opt/rebellions/keeps-state"
)

// PowerButton is a FIFO on a node's disk. Each byte asks the lab for a reboot.
const PowerButton = "/var/lib/lab/power-button"

// SMDPort is where rbln-smd listens.
const SMDPort = "50051"

// Main runs the program of that name.
func Main(name string, args []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), unix.SIGTERM, unix.SIGINT)
	defer stop()
	switch {
	case name == "rbln-driver" && slices.Equal(args, []string{"init"}):
		return driver(ctx)
	case name == "rbln-smd" && len(args) == 0:
		return smd(ctx)
	case name == "reboot" && len(args) == 0:
		return reboot()
	case name == "systemctl":
		return systemctl(args)
	}
	return errors.New("usage: rbln-driver init | rbln-smd | reboot | systemctl restart UNIT")
}

// smd holds the module, and writes its version as plain text to whoever connects. That is the lab's own
// invention, which lets a test see which image has the host port.
func smd(ctx context.Context) error {
	version, err := os.ReadFile(VersionFile)
	if err != nil {
		return err
	}
	hold, err := imageModule().hold()
	if err != nil {
		return err
	}
	defer func() { _ = hold.Close() }()
	listener, err := net.Listen("tcp", ":"+SMDPort)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	fmt.Printf("rbln-smd %s listens on %s\n", version, listener.Addr())
	for {
		conn, err := listener.Accept()
		if ctx.Err() != nil {
			return nil
		}
		if err != nil {
			return err
		}
		_, _ = conn.Write(version) // A caller that has gone needs no answer.
		_ = conn.Close()
	}
}

// reboot only asks: the kernel is the machine's.
func reboot() error {
	button, err := os.OpenFile(PowerButton, os.O_WRONLY|unix.O_NONBLOCK, 0)
	if errors.Is(err, unix.ENXIO) {
		return errors.New("no test serves this node's reboots: use the lab's reboot command")
	} else if err != nil {
		return err
	}
	_, err = button.Write([]byte{0})
	return errors.Join(err, button.Close())
}
