package sim

import (
	"context"
	"errors"
	"maps"
	"math"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"

	"rbln-npu-operator/tests/sim/internal/kernel"
)

const (
	rsmdService = "/rblnservices.RBLNServices/"
	// versionHeader is the simulator's own: no method tells the daemon's version from the driver's.
	versionHeader = "sim-rsmd-version"
)

// SetReadings fixes what a chip's sensors say, until it is unbound. The other chips of its card
// get the same Watts.
func (h *Host) SetReadings(address string, readings Readings) error {
	return h.changeBound(address, func(s *kernel.State, d *kernel.Device) error {
		for _, other := range s.Bound() {
			if other.Serial == d.Serial && strings.Trim(d.Serial, "0") != "" && !readings.Failed {
				r := other.Sensors()
				r.Watts, other.Readings = readings.Watts, &r
			}
		}
		d.Readings = &readings
		return nil
	})
}

// SetRSMD changes how every RSMD of the machine behaves, until the next boot.
func (h *Host) SetRSMD(behaviour RSMDBehaviour) error {
	return h.kernel.Change(func(s *kernel.State) error {
		s.RSMD = behaviour
		return nil
	})
}

// RSMD is the simulated daemon. It encodes its messages by hand, so that it shares no mistake with
// a client's generated code.
type RSMD struct {
	kernel  kernel.Kernel
	version string
	server  *grpc.Server

	mu          sync.Mutex
	calls       map[string]int
	connections int
}

// ServeRSMD answers on the listener until Close. Only the machine's /sys must be below root.
func ServeRSMD(root, version string, listener net.Listener) *RSMD {
	r := &RSMD{kernel: kernel.Kernel{Root: root}, version: version, calls: map[string]int{}}
	r.server = grpc.NewServer(grpc.ForceServerCodec(rawCodec{}), grpc.UnknownServiceHandler(r.handle), grpc.StatsHandler(connectionCounter{r}))
	go func() { _ = r.server.Serve(listener) }() // ends with Close
	return r
}

// Close stops the daemon and closes its listener.
func (r *RSMD) Close() { r.server.Stop() }

// Calls counts the calls so far by method, such as "getTotalInfo".
func (r *RSMD) Calls() map[string]int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.calls)
}

// Connections counts those that are open.
func (r *RSMD) Connections() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.connections
}

// RSMDVersion returns the version that a simulated daemon was started with.
func RSMDVersion(ctx context.Context, conn *grpc.ClientConn) (string, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, rsmdService+"getDeviceList", grpc.ForceCodec(rawCodec{}))
	if err != nil {
		return "", err
	}
	header, err := stream.Header()
	if version := header.Get(versionHeader); len(version) > 0 {
		return version[0], nil
	}
	return "", errors.Join(errors.New("the daemon gave no version"), err)
}

func (r *RSMD) handle(_ any, stream grpc.ServerStream) error {
	method, _ := grpc.MethodFromServerStream(stream)
	method = strings.TrimPrefix(method, rsmdService)
	r.mu.Lock()
	r.calls[method]++
	r.mu.Unlock()
	var request message
	if err := errors.Join(stream.SendHeader(metadata.Pairs(versionHeader, r.version)), stream.RecvMsg(&request)); err != nil {
		return err
	}
	t, err := r.kernel.Telemetry()
	for ; err == nil && t.Hang; t, err = r.kernel.Telemetry() {
		select {
		case <-stream.Context().Done():
			return stream.Context().Err()
		case <-time.After(25 * time.Millisecond):
		}
	}
	if err != nil {
		return status.Errorf(codes.Unavailable, "no driver: %v", err)
	}
	answers, err := answer(t, method, request)
	for _, m := range answers {
		if err := stream.SendMsg(&m); err != nil {
			return err
		}
		if t.BreakOff {
			return status.Error(codes.Internal, "lost the driver")
		}
	}
	return err
}

func answer(t kernel.Telemetry, method string, request message) (answers []message, err error) {
	degrees, watts := 1e3, 1e6
	if t.OldUnits {
		degrees, watts = 1, 1
	}
	const gibibyte = 1 << 30
	chips := t.Chips
	switch method {
	case "getDeviceList", "getTotalInfo":
	case "getServiceableDeviceList":
		chips = slices.DeleteFunc(chips, func(c kernel.ChipTelemetry) bool { return !c.Ready })
	case "getVersion", "getHWInfo", "getMemoryInfo", "getUtilization", "getClockInfo":
		if chips = slices.DeleteFunc(chips, func(c kernel.ChipTelemetry) bool { return c.Name != request.name() }); len(chips) == 0 {
			return nil, status.Errorf(codes.NotFound, "no device %q", request.name())
		}
	default:
		return nil, status.Errorf(codes.Unimplemented, "unknown method %s", method)
	}
	for _, c := range chips {
		var m message
		total, used, failed := float64(c.Memory)/gibibyte, float64(c.MemoryUsed)/gibibyte, 0
		if c.Failed {
			failed = 1
		}
		switch method {
		case "getDeviceList", "getServiceableDeviceList":
			m = m.text(1, c.Name).text(2, c.DeviceID).text(3, c.UUID)
		case "getTotalInfo":
			m = m.text(1, c.Name).text(2, c.UUID).float(3, total).float(4, used).float(5, c.Celsius*degrees).float(6, c.Watts*watts).
				text(7, t.DriverVersion).text(8, t.DriverVersion).float(9, c.Utilization).integer(10, failed)
			if !t.OldUnits {
				m = m.integer(99, 7) // newer daemons have fields whose numbers are not public
			}
		case "getVersion":
			m = m.text(1, t.DriverVersion).text(2, t.DriverVersion).text(3, t.DriverVersion).integer(4, failed)
		case "getHWInfo":
			m = m.float(1, c.Celsius*degrees).float(2, c.Watts*watts).integer(3, failed)
		case "getMemoryInfo":
			m = m.float(1, total).float(2, used).integer(3, failed)
		case "getUtilization":
			m = m.float(1, c.Utilization).integer(2, failed)
		case "getClockInfo":
			m = m.integer(1, 1000).integer(2, 1000).integer(3, 1000).integer(4, 1000).integer(5, 1000).integer(6, failed)
		}
		answers = append(answers, m)
	}
	return answers, nil
}

// message is an encoded proto3 message, which leaves zero numbers out.
type message []byte

func (m message) text(field protowire.Number, value string) message {
	return protowire.AppendString(protowire.AppendTag(m, field, protowire.BytesType), value)
}

func (m message) float(field protowire.Number, value float64) message {
	if value == 0 {
		return m
	}
	return protowire.AppendFixed32(protowire.AppendTag(m, field, protowire.Fixed32Type), math.Float32bits(float32(value)))
}

func (m message) integer(field protowire.Number, value int) message {
	if value == 0 {
		return m
	}
	return protowire.AppendVarint(protowire.AppendTag(m, field, protowire.VarintType), uint64(value))
}

// name returns field 1 of a Device.
func (m message) name() string {
	for len(m) > 0 {
		field, kind, length := protowire.ConsumeField(m)
		if length < 0 {
			break
		}
		if field == 1 && kind == protowire.BytesType {
			name, _ := protowire.ConsumeString(m[protowire.SizeTag(field):])
			return name
		}
		m = m[length:]
	}
	return ""
}

type rawCodec struct{}

func (rawCodec) Name() string                  { return "proto" }
func (rawCodec) Marshal(v any) ([]byte, error) { return *v.(*message), nil }
func (rawCodec) Unmarshal(data []byte, v any) error {
	*v.(*message) = slices.Clone(data)
	return nil
}

type connectionCounter struct{ rsmd *RSMD }

func (connectionCounter) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context { return ctx }
func (connectionCounter) HandleRPC(context.Context, stats.RPCStats)                       {}
func (connectionCounter) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context {
	return ctx
}

func (c connectionCounter) HandleConn(_ context.Context, event stats.ConnStats) {
	c.rsmd.mu.Lock()
	defer c.rsmd.mu.Unlock()
	if _, began := event.(*stats.ConnBegin); began {
		c.rsmd.connections++
	} else {
		c.rsmd.connections--
	}
}
