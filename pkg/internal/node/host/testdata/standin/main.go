// Command standin misbehaves in place of rbln-smi, in the way that its last argument names.
package main

import (
	"bytes"
	"fmt"
	"os"
	"syscall"
	"time"
)

func main() {
	switch os.Args[len(os.Args)-1] {
	case "limit":
		os.Stdout.Write(bytes.Repeat([]byte("x"), 4<<20))
	case "flood":
		for {
			os.Stdout.Write(make([]byte, 1<<16))
		}
	case "flood-stderr":
		for {
			os.Stderr.Write(make([]byte, 1<<16))
		}
	case "fail":
		fmt.Fprintf(os.Stderr, "device\nis busy %s", bytes.Repeat([]byte("x"), 10000))
		os.Exit(3)
	case "noise":
		fmt.Fprint(os.Stderr, "warning")
		fmt.Print("{}")
	case "--help":
		fmt.Fprint(os.Stderr, "usage: attach NPU ids")
	case "where":
		self, _ := os.ReadFile("/name")
		fmt.Printf("%s %s %s", self, os.Args[0], os.Getenv("LD_LIBRARY_PATH"))
	case "hang":
		spawn()
		time.Sleep(time.Hour)
	case "daemon":
		spawn()
		fmt.Print("done")
	case "sleep":
		time.Sleep(10 * time.Minute)
	}
}

// spawn leaves a child that has our output open, and writes both PIDs to /pids.
func spawn() {
	child, err := syscall.ForkExec(os.Args[0], []string{os.Args[0], "sleep"}, &syscall.ProcAttr{Files: []uintptr{0, 1, 2}})
	if err == nil {
		err = os.WriteFile("/pids", fmt.Appendln(nil, os.Getpid(), child), 0o644)
	}
	if err != nil {
		panic(err)
	}
}
