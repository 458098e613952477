package standin

import (
	"encoding/json"
	"errors"
	"net"
	"slices"
	"strings"

	"rbln-npu-operator/tests/lab/internal/boot"
)

// systemctl restarts one of the node's services. As with systemd, the first process does the work.
func systemctl(args []string) error {
	args = slices.DeleteFunc(args, func(arg string) bool { return arg == "--" })
	if len(args) != 2 || args[0] != "restart" {
		return errors.New("the lab's systemctl knows only: restart UNIT")
	}
	service := strings.TrimSuffix(args[1], ".service")
	if err := askInit(boot.Request{Service: service}); err != nil {
		return err
	}
	return askInit(boot.Request{Service: service, Run: true})
}

func askInit(request boot.Request) error {
	conn, err := net.Dial("unix", boot.InitSocket)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	if err := json.NewEncoder(conn).Encode(request); err != nil {
		return err
	}
	var reply boot.Reply
	if err := json.NewDecoder(conn).Decode(&reply); err != nil {
		return err
	}
	if reply.Error != "" {
		return errors.New(reply.Error)
	}
	return nil
}
