package main

import (
	"runtime"
	"sync"
	"time"
)

func yield(size int) sample {
	const jobs = 100
	start := time.Now()
	total := sum(jobs, func(int) (yields int) {
		for ; yields < size; yields++ {
			runtime.Gosched()
		}
		return yields
	})
	return timeEach(start, jobs*size).check(total, jobs*size)
}

func spawn(size int) sample {
	const batch = 1000
	start, total := time.Now(), 0
	for i := 0; i < size; i++ {
		total += sum(batch, func(index int) int { return index })
	}
	return timeEach(start, size*batch).check(total, size*sumBelow(batch))
}

func skynet(size int) sample {
	start, root := time.Now(), make(chan int, 1)
	node(root, 0, size)
	return timeEach(start, size).check(<-root, sumBelow(size))
}

func node(parent chan<- int, first, end int) {
	if end-first == 1 {
		parent <- first
		return
	}
	results := make(chan int, 10)
	step, children, total := (end-first+9)/10, 0, 0
	for ; first < end; first += step {
		if first+step > end {
			step = end - first
		}
		go node(results, first, first+step)
		children++
	}
	for ; children > 0; children-- {
		total += <-results
	}
	parent <- total
}

func pingpong(size int) sample {
	start, ping, pong := time.Now(), make(chan int, 1), make(chan int, 1)
	go func() {
		for number := range ping {
			pong <- number + 1
		}
	}()
	number := 0
	for i := 0; i < size; i++ {
		ping <- number
		number = <-pong
	}
	return timeEach(start, size).check(number, size)
}

// The nearest that Go has to a plain thread is a goroutine that is locked to one.
func promise(size int) sample {
	requests := make(chan chan int, 1)
	go func() {
		runtime.LockOSThread()
		for number := 0; ; number++ {
			<-requests <- number
		}
	}()
	start, total := time.Now(), 0
	for i := 0; i < size; i++ {
		answer := make(chan int, 1)
		requests <- answer
		total += <-answer
	}
	return timeEach(start, size).check(total, sumBelow(size))
}

func mutex(size int) sample {
	const jobs = 100
	var lock sync.Mutex
	start, counter := time.Now(), 0
	sum(jobs, func(int) int {
		for i := 0; i < size; i++ {
			lock.Lock()
			counter++
			lock.Unlock()
		}
		return 0
	})
	return timeEach(start, jobs*size).check(counter, jobs*size)
}

func mpmc(size int) sample {
	const pairs, capacity = 4, 128
	start, channel := time.Now(), make(chan int, capacity)
	total := sum(2*pairs, func(index int) (received int) {
		for number := 0; number < size; number++ {
			if index%2 == 0 {
				channel <- number
			} else {
				received += <-channel
			}
		}
		return received
	})
	return timeEach(start, pairs*size).check(total, pairs*sumBelow(size))
}
