package lab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"rbln-npu-operator/tests/lab/internal/proc"
)

// Every cluster has the same addresses, in a network of its own with no route out.
const (
	// controlPlaneIP is on the bridge that joins the nodes, and is their gateway.
	controlPlaneIP = "10.77.0.1"
	serviceSubnet  = "10.96.0.0/16"
	// apiServiceIP, the kubernetes Service, is on the bridge too, so pods need no kube-proxy.
	apiServiceIP = "10.96.0.1"
	bridgeName   = "lab"
)

// IP returns the node's address in the lab's network.
func (n *Node) IP() string { return fmt.Sprintf("10.77.0.%d", 10+n.number) }

func (n *Node) podSubnet() string { return fmt.Sprintf("10.78.%d.0/24", n.number) }

// hardwareAddress is fixed, so that neighbours' ARP entries hold over a reboot.
func hardwareAddress(machineNumber int) net.HardwareAddr {
	return net.HardwareAddr{0x02, 0, 10, 77, 0, byte(machineNumber)}
}

// DialContext connects to a pod's or a node's IP address. It fits http.Transport.
func (c *Cluster) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	return c.controlPlane().dial(ctx, network, address)
}

// Listen opens a TCP port that every pod and node can reach at the listener's Addr.
func (c *Cluster) Listen() (listener net.Listener, err error) {
	err = c.controlPlane().enter(unix.CLONE_NEWNET, func() (err error) {
		listener, err = net.Listen("tcp", controlPlaneIP+":0")
		return err
	})
	return listener, err
}

// Listen opens a TCP port on the node itself, such as one on its loopback address.
func (n *Node) Listen(address string) (listener net.Listener, err error) {
	err = n.machine.enter(unix.CLONE_NEWNET, func() (err error) {
		listener, err = net.Listen("tcp", address)
		return err
	})
	return listener, err
}

func createBridge(controlPlane proc.Process) error {
	return controlPlane.Enter(unix.CLONE_NEWNET, func() error {
		bridge := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: bridgeName, HardwareAddr: hardwareAddress(0)}}
		if err := netlink.LinkAdd(bridge); err != nil {
			return fmt.Errorf("create a bridge (the kernel needs its bridge module): %w", err)
		}
		return errors.Join(
			bringUp("lo"),
			bringUp(bridgeName, controlPlaneIP+"/24", apiServiceIP+"/32"),
			// The setting belongs to this namespace. Pods on different nodes need it.
			os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0),
		)
	})
}

// plugIn connects a node that is being powered on to the bridge. pid is that of its first process.
func (n *Node) plugIn(pid int) error {
	err := n.cluster.controlPlane().enter(unix.CLONE_NEWNET, func() error {
		name := fmt.Sprintf("node%d", n.number)
		if old, err := netlink.LinkByName(name); err == nil {
			// The kernel removes the last boot's link in its own time, perhaps just now.
			if err := netlink.LinkDel(old); err != nil && !errors.Is(err, unix.ENODEV) {
				return err
			}
		}
		bridge, err := netlink.LinkByName(bridgeName)
		if err != nil {
			return err
		}
		veth := netlink.NewVeth(netlink.NewLinkAttrs())
		veth.Name, veth.MasterIndex = name, bridge.Attrs().Index
		veth.PeerName, veth.PeerHardwareAddr, veth.PeerNamespace = "eth0", hardwareAddress(n.number), netlink.NsPid(pid)
		if err := netlink.LinkAdd(veth); err != nil {
			return fmt.Errorf("create a veth pair: %w", err)
		}
		return errors.Join(bringUp(name), route(n.podSubnet(), n.IP()))
	})
	if err != nil {
		return err
	}
	return n.machine.enter(unix.CLONE_NEWNET, func() error {
		return errors.Join(bringUp("lo"), bringUp("eth0", n.IP()+"/24"), route("0.0.0.0/0", controlPlaneIP))
	})
}

func bringUp(name string, addresses ...string) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return fmt.Errorf("find link %s: %w", name, err)
	}
	for _, text := range addresses {
		address, err := netlink.ParseAddr(text)
		if err != nil {
			return err
		}
		if err := netlink.AddrAdd(link, address); err != nil {
			return fmt.Errorf("add %s to %s: %w", text, name, err)
		}
	}
	if err := netlink.LinkSetUp(link); err != nil {
		return fmt.Errorf("bring %s up: %w", name, err)
	}
	return nil
}

func route(subnet, gateway string) error {
	destination, err := netlink.ParseIPNet(subnet)
	if err != nil {
		return err
	}
	if err := netlink.RouteReplace(&netlink.Route{Dst: destination, Gw: net.ParseIP(gateway)}); err != nil {
		return fmt.Errorf("route %s through %s: %w", subnet, gateway, err)
	}
	return nil
}
