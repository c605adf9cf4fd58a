// A server on Go's SSH library, as Teleport and Tailscale are. It lets the user pi in, and runs commands with sh.
// Its arguments are an address, a folder with host, authorized_keys and ca.pub, a password, and the method for it.
package main

import (
	"bytes"
	"errors"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/crypto/ssh"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func read(name string) []byte {
	return must(os.ReadFile(filepath.Join(os.Args[2], name)))
}

func lists(name string, key ssh.PublicKey) bool {
	return bytes.Contains(read(name), bytes.TrimSpace(ssh.MarshalAuthorizedKey(key)))
}

func admit(peer ssh.ConnMetadata, proven bool) (*ssh.Permissions, error) {
	if !proven || peer.User() != "pi" {
		return nil, errors.New("refused")
	}
	return nil, nil
}

func main() {
	checker := ssh.CertChecker{
		IsUserAuthority: func(key ssh.PublicKey) bool { return lists("ca.pub", key) },
		UserKeyFallback: func(peer ssh.ConnMetadata, key ssh.PublicKey) (*ssh.Permissions, error) {
			return admit(peer, lists("authorized_keys", key))
		},
	}
	config := &ssh.ServerConfig{PublicKeyCallback: checker.Authenticate}
	if os.Args[4] == "password" {
		config.PasswordCallback = func(peer ssh.ConnMetadata, password []byte) (*ssh.Permissions, error) {
			return admit(peer, string(password) == os.Args[3])
		}
	} else {
		config.KeyboardInteractiveCallback = func(
			peer ssh.ConnMetadata, ask ssh.KeyboardInteractiveChallenge,
		) (*ssh.Permissions, error) {
			answers, err := ask("", "", []string{"Password: "}, []bool{false})
			return admit(peer, err == nil && answers[0] == os.Args[3])
		}
	}
	config.AddHostKey(must(ssh.ParsePrivateKey(read("host"))))
	listener := must(net.Listen("tcp", os.Args[1]))
	log.Print("listening")
	for {
		go serve(must(listener.Accept()), config)
	}
}

func serve(connection net.Conn, config *ssh.ServerConfig) {
	_, channels, requests, err := ssh.NewServerConn(connection, config)
	if err != nil {
		log.Print(err)
		return
	}
	go ssh.DiscardRequests(requests)
	for offer := range channels {
		if channel, requests, err := offer.Accept(); err == nil {
			go run(channel, requests)
		}
	}
}

func run(channel ssh.Channel, requests <-chan *ssh.Request) {
	defer channel.Close()
	for request := range requests {
		var wanted struct{ Command string }
		isCommand := request.Type == "exec" && ssh.Unmarshal(request.Payload, &wanted) == nil
		request.Reply(isCommand, nil)
		if isCommand {
			command := exec.Command("/bin/sh", "-c", wanted.Command)
			command.Stdout, command.Stderr = channel, channel.Stderr()
			command.Run()
			status := struct{ Status uint32 }{uint32(command.ProcessState.ExitCode())}
			channel.SendRequest("exit-status", false, ssh.Marshal(status))
			return
		}
	}
}
