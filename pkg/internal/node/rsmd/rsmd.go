// Package rsmd reads the chips' sensors from the vendor's daemon, rbln-smd.
package rsmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"rbln-npu-operator/pkg/internal/node/rsmd/wire"
	"rbln-npu-operator/pkg/internal/npu"
)

const (
	defaultPort = "50051"
	totalInfo   = "/rblnservices.RBLNServices/getTotalInfo"
	// maxDevices and maxMessage are far above any server's, and bound what a stray listener can cost.
	maxDevices = 1024
	maxMessage = 64 << 10
)

// Daemon is where RSMD listens: a host, or host:port.
type Daemon string

func (d Daemon) address() string {
	if _, _, err := net.SplitHostPort(string(d)); err == nil {
		return string(d)
	}
	return net.JoinHostPort(strings.Trim(string(d), "[]"), defaultPort)
}

// Read returns the readings by rblnN name. It leaves no connection open.
func (d Daemon) Read(ctx context.Context) (map[string]npu.Reading, error) {
	readings, err := d.read(ctx)
	if err != nil {
		return nil, fmt.Errorf("ask RSMD at %s: %w", d.address(), err)
	}
	return readings, nil
}

func (d Daemon) read(ctx context.Context) (map[string]npu.Reading, error) {
	conn, err := grpc.NewClient("passthrough:///"+d.address(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, totalInfo, grpc.MaxCallRecvMsgSize(maxMessage))
	if err != nil {
		return nil, err
	}
	if err := errors.Join(stream.SendMsg(&wire.Empty{}), stream.CloseSend()); err != nil {
		return nil, err
	}
	readings := map[string]npu.Reading{}
	for range maxDevices + 1 {
		var info wire.DeviceInfo
		if err := stream.RecvMsg(&info); errors.Is(err, io.EOF) {
			return readings, nil
		} else if err != nil {
			return nil, err
		}
		readings[info.GetName()] = readingOf(&info)
	}
	return nil, fmt.Errorf("it lists more than %d devices", maxDevices)
}

// readingOf tells the units by size, since nothing on the wire names them. The plausible ranges of
// the old and the new units do not overlap.
func readingOf(info *wire.DeviceInfo) npu.Reading {
	if info.GetErrStatus() != wire.Status_SUCCEED {
		return npu.Reading{}
	}
	// Digits past the third are the noise of a 32-bit float.
	scaled := func(value float32, limit, divisor float64) *float64 {
		v := float64(value)
		if v > limit {
			v /= divisor
		}
		return new(math.Round(v*1000) / 1000)
	}
	bytes := func(gibibytes float32) *float64 { return new(math.Round(float64(gibibytes) * (1 << 30))) }
	return npu.Reading{
		Celsius: scaled(info.GetTemperature(), npu.MaxCelsius, 1e3), CardWatts: scaled(info.GetWatt(), npu.MaxCardWatts, 1e6),
		MemoryUsed: bytes(info.GetUsedMem()), MemoryTotal: bytes(info.GetTotalMem()), Utilization: scaled(info.GetUtilization(), 0, 1),
	}.Plausible()
}
