package main

import (
	"io"
	"log"
	"net"
	"runtime"
	"sort"
	"sync/atomic"
	"syscall"
	"time"
)

const capacity = 64

// compute returns value after a fixed amount of work, of about micros.
//
//go:noinline
func compute(value, micros int) int {
	state := uint64(value | 1)
	for i := 0; i < micros*500; i++ {
		state = (state ^ state>>29) * 0x9E3779B97F4A7C15
	}
	if state == 0 {
		log.Fatal("each step keeps the state from zero")
	}
	return value
}

func percentile(values []int, percent int) float64 {
	sort.Ints(values)
	return float64(values[len(values)*percent/100])
}

func fanout(size int) sample {
	start, served, counts := time.Now(), make([][]int, size), make([]int, size)
	total := sum(size, func(client int) int {
		for sent := start; sent.Sub(start) < time.Second; counts[client]++ {
			parts, answer := 3+counts[client]%3, make(chan int, 1)
			go func() { answer <- sum(parts, func(part int) int { return compute(part, 2) }) }()
			sample{}.check(<-answer, sumBelow(parts))
			now := time.Now()
			served[client], sent = append(served[client], int(now.Sub(sent))), now
		}
		return counts[client]
	})
	elapsed := time.Since(start).Seconds()
	var latencies []int
	for _, own := range served {
		latencies = append(latencies, own...)
	}
	return sample{
		"least served": 100 * percentile(counts, 0) / percentile(counts, 50),
		"p99 latency":  percentile(latencies, 99) / 1e3,
		"rate":         float64(total) / elapsed,
	}
}

func pool(size int) sample {
	messages, result := make(chan int, capacity), make(chan int)
	go func() {
		result <- sum(runtime.GOMAXPROCS(0), func(int) (total int) {
			for message := range messages {
				total += compute(message, 2000)
			}
			return total
		})
	}()
	time.Sleep(20 * time.Millisecond)
	start := time.Now()
	for message := 0; message < size; message++ {
		messages <- message
	}
	close(messages)
	total := <-result
	return timeEach(start, size).check(total, sumBelow(size))
}

func pipeline(size int) sample {
	const micros = 100
	stage := func(take func(index int) int) func(int) int {
		outbox := make(chan int, capacity)
		go func() {
			for i := 0; i < size; i++ {
				outbox <- compute(take(i), micros)
			}
		}()
		return func(int) int { return <-outbox }
	}
	start, total := time.Now(), 0
	for stages := 2; stages <= 4; stages++ {
		take := func(index int) int { return index }
		for i := 1; i < stages; i++ {
			take = stage(take)
		}
		for i := 0; i < size; i++ {
			total += compute(take(i), micros)
		}
	}
	return timeEach(start, size*(2+3+4)).check(total, 3*sumBelow(size))
}

func punctual(size int) sample {
	const sleep, slice = 2 * time.Millisecond, 5 * time.Millisecond
	var worst time.Duration
	for i := 0; i < size; i++ {
		for turn := 0; turn < 10000; turn++ {
			runtime.Gosched()
		}
		var slept atomic.Int64
		start := time.Now()
		go func() {
			time.Sleep(sleep)
			slept.Store(int64(time.Since(start)))
		}()
		for runtime.Gosched(); slept.Load() == 0; runtime.Gosched() {
			for began := time.Now(); time.Since(began) < slice; {
			}
		}
		if late := time.Duration(slept.Load()) - sleep; late > worst {
			worst = late
		}
	}
	return sample{"worst lateness": worst.Seconds() * 1e3}
}

// The client makes blocking system calls on a thread of its own, as the other systems' does.
func heldEcho(size int) sample {
	listener := must(net.Listen("tcp4", "127.0.0.1:0"))
	go func() {
		connection, message := must(listener.Accept()), []byte{0}
		for {
			must(io.ReadFull(connection, message))
			for i := 0; i < size*int(message[0]); i++ {
				go func() {
					for {
						_ = syscall.Nanosleep(&syscall.Timespec{Nsec: 200e6}, nil)
						time.Sleep(time.Millisecond)
					}
				}()
			}
			must(connection.Write(message))
		}
	}()
	runtime.LockOSThread()
	client := must(must(net.Dial("tcp4", listener.Addr().String())).(*net.TCPConn).File())
	must(0, syscall.SetNonblock(int(client.Fd()), false))
	p99 := func(sent byte) float64 {
		var latencies []int
		for start := time.Now(); time.Since(start) < 500*time.Millisecond; sent = 0 {
			began, message := time.Now(), []byte{sent}
			must(client.Write(message))
			must(io.ReadFull(client, message))
			sample{}.check(int(message[0]), int(sent))
			latencies = append(latencies, int(time.Since(began)))
		}
		return percentile(latencies, 99) / 1e3
	}
	free, held := p99(0), p99(1)
	return sample{"p99 latency": held, "slowdown": held / free}
}
