package boot

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"
)

// ControlSocket takes one Request a connection. It is abstract, so every machine's
// network namespace has its own, and it is there once the machine has booted.
const ControlSocket = "@rbln-lab"

// InitSocket is a node's ControlSocket for those who have its files but not its network, as systemd's is.
const InitSocket = "/run/lab/init.sock"

const restartDelay = 500 * time.Millisecond

// Request asks that a service runs or not. Stopping kills it.
type Request struct {
	Service string
	Run     bool
}

// Reply is sent once a Request has been carried out.
type Reply struct {
	Error string
}

type service struct {
	Service
	wanted bool
	pid    int
}

// supervisor is used by one goroutine, so a process ID that it holds has not been
// reaped and cannot have been reused.
type supervisor struct {
	logDir   string
	services []*service
}

func supervise(m Machine) error {
	s := &supervisor{logDir: m.LogDir}
	for _, config := range m.Services {
		s.services = append(s.services, &service{Service: config, wanted: !config.Manual})
	}
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, syscall.SIGCHLD)
	if err := s.startWanted(); err != nil {
		return err
	}
	sockets := []string{ControlSocket}
	if m.Node != nil {
		sockets = []string{InitSocket, ControlSocket}
	}
	callers, failed := make(chan net.Conn), make(chan error)
	for _, socket := range sockets {
		listener, err := net.Listen("unix", socket)
		if err != nil {
			return err
		}
		go func() {
			for {
				conn, err := listener.Accept()
				if err != nil {
					failed <- err
					return
				}
				callers <- conn
			}
		}()
	}
	for restart := time.Tick(restartDelay); ; {
		select {
		case <-exits:
			s.reap()
		case <-restart:
			if err := s.startWanted(); err != nil {
				fmt.Fprintln(os.Stderr, err)
			}
		case conn := <-callers:
			s.answer(conn)
		case err := <-failed:
			return err
		}
	}
}

// reap collects the services that have ended, and the orphans that a first process inherits.
func (s *supervisor) reap() {
	for {
		pid, _ := syscall.Wait4(-1, nil, syscall.WNOHANG, nil)
		if pid <= 0 {
			return
		}
		for _, service := range s.services {
			if service.pid == pid {
				fmt.Fprintln(os.Stderr, service.Name, "ended")
				service.pid = 0
			}
		}
	}
}

func (s *supervisor) startWanted() error {
	for _, service := range s.services {
		if !service.wanted || service.pid != 0 {
			continue
		}
		log, err := os.OpenFile(filepath.Join(s.logDir, service.Name+".log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
		if err != nil {
			return err
		}
		service.pid, err = syscall.ForkExec(service.Command[0], service.Command, &syscall.ProcAttr{
			Env:   append([]string{"PATH=" + Path}, service.Env...),
			Files: []uintptr{os.Stdin.Fd(), log.Fd(), log.Fd()},
		})
		if err := errors.Join(err, log.Close()); err != nil {
			return fmt.Errorf("start %s: %w", service.Name, err)
		}
	}
	return nil
}

func (s *supervisor) answer(conn net.Conn) {
	defer func() { _ = conn.Close() }()
	_ = conn.SetReadDeadline(time.Now().Add(10 * time.Second))
	var request Request
	if err := json.NewDecoder(conn).Decode(&request); err != nil {
		return // The caller only wanted to know that we have booted.
	}
	var reply Reply
	if err := s.carryOut(request); err != nil {
		reply.Error = err.Error()
	}
	_ = json.NewEncoder(conn).Encode(reply)
}

func (s *supervisor) carryOut(request Request) error {
	for _, service := range s.services {
		if service.Name != request.Service {
			continue
		}
		service.wanted = request.Run
		if request.Run {
			return s.startWanted()
		}
		if service.pid == 0 {
			return nil
		}
		if err := syscall.Kill(service.pid, syscall.SIGKILL); err != nil {
			return err
		}
		_, err := syscall.Wait4(service.pid, nil, 0, nil)
		service.pid = 0
		return err
	}
	return fmt.Errorf("there is no service %q", request.Service)
}
