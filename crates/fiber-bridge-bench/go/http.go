package main

import (
	"fmt"
	"net"
)

const response = "HTTP/1.1 200 OK\r\nContent-Length: 13\r\nContent-Type: text/plain\r\n\r\nHello, world!"

// http prints its address, and serves until it is killed. Like the other servers it only looks for
// the end of each request, which is far less than net/http does.
func http(int) sample {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	fmt.Println(listener.Addr())
	for {
		go serve(must(listener.Accept()))
	}
}

func serve(connection net.Conn) {
	defer connection.Close()
	buffer, reply, lineEnds := make([]byte, 1024), []byte(response), 0
	for {
		length, err := connection.Read(buffer)
		if err != nil {
			return
		}
		for _, b := range buffer[:length] {
			if b == '\n' {
				lineEnds++
			} else if b != '\r' {
				lineEnds = 0
			}
			if lineEnds == 2 {
				lineEnds = 0
				if _, err := connection.Write(reply); err != nil {
					return
				}
			}
		}
	}
}
