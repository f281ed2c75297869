package main

import (
	"log"
	"sort"
	"sync"
	"time"
)

func bridge(size int) sample {
	const sleeps, sleep = 10, 10 * time.Millisecond
	start := time.Now()
	calls := sum(size, func(int) int {
		start := time.Now()
		for i := 0; i < sleeps; i++ {
			time.Sleep(sleep)
		}
		if time.Since(start) < sleeps*sleep {
			return 0
		}
		return 1
	})
	return sample{"time": time.Since(start).Seconds() * 1e3}.check(calls, size)
}

func park(count int) {
	var arrived sync.WaitGroup
	arrived.Add(count)
	for i := 0; i < count; i++ {
		go func() {
			arrived.Done()
			time.Sleep(time.Hour)
		}()
	}
	arrived.Wait()
}

func parked(size int) sample {
	before := memory()
	park(size)
	return sample{"memory": (memory() - before) / float64(size)}
}

func idle(size int) sample {
	const settle, watch = time.Second, 2 * time.Second
	park(size)
	time.Sleep(settle)
	before := cpuTime()
	time.Sleep(watch)
	return sample{"CPU": float64(cpuTime()-before) / float64(watch) * 1e6}
}

func timers(size int) sample {
	finish := held(size, func(index int, hold func()) int {
		hold()
		start, length := time.Now(), time.Duration(1+index*617%1000)*time.Millisecond
		time.Sleep(length)
		return int(time.Since(start) - length)
	})
	before := cpuTime()
	lateness := finish()
	cpu := float64(cpuTime()-before) / float64(size)
	sort.Ints(lateness)
	if lateness[0] < 0 {
		log.Fatal("a sleep ended early")
	}
	at := func(percent int) float64 { return float64(lateness[size*percent/100]) / 1e3 }
	return sample{"CPU": cpu, "p50 lateness": at(50), "p99 lateness": at(99)}
}

func burst(size int) sample {
	before, intact := memory(), 0
	finish := held(size, func(index int, hold func()) int {
		var bytes [100 * 1024]byte
		for i := range bytes {
			bytes[i] = 1
		}
		hold()
		return int(bytes[index%len(bytes)])
	})
	for _, result := range finish() {
		intact += result
	}
	time.Sleep(5 * time.Second)
	return sample{"memory kept": (memory() - before) / (1024 * 1024)}.check(intact, size)
}
