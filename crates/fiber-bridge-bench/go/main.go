// The workloads of ../src/workload, written in Go.
//
// The arguments are a workload's name and its size, and GOMAXPROCS sets the workers. The output
// is one sample, as a JSON object.
package main

import (
	"encoding/json"
	"log"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

type sample map[string]float64

var workloads = map[string]func(size int) sample{
	"fanout":   fanout,
	"pool":     pool,
	"pipeline": pipeline,
	"punctual": punctual,
	"held":     heldEcho,
	"yield":    yield,
	"spawn":    spawn,
	"skynet":   skynet,
	"pingpong": pingpong,
	"promise":  promise,
	"bridge":   bridge,
	"http":     http,
	"parked":   parked,
	"timers":   timers,
	"mutex":    mutex,
	"mpmc":     mpmc,
	"idle":     idle,
	"burst":    burst,
}

func main() {
	if len(os.Args) != 3 || workloads[os.Args[1]] == nil {
		log.Fatal("usage: fiber-bridge-bench-go WORKLOAD SIZE")
	}
	result := workloads[os.Args[1]](must(strconv.Atoi(os.Args[2])))
	must(os.Stdout.Write(must(json.Marshal(result))))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// timeEach gives the nanoseconds for each of the operations since start.
func timeEach(start time.Time, operations int) sample {
	return sample{"time": float64(time.Since(start)) / float64(operations)}
}

// check keeps the sample only if the workload computed what it should.
func (s sample) check(result, expected int) sample {
	if result != expected {
		log.Fatalf("the result is %d, not %d", result, expected)
	}
	return s
}

func sumBelow(count int) int {
	return count * (count - 1) / 2
}

// sum runs count goroutines, waits for them, and adds up their results.
func sum(count int, job func(index int) int) (total int) {
	results := make([]int, count)
	var group sync.WaitGroup
	group.Add(count)
	for i := range results {
		i := i
		go func() {
			results[i] = job(i)
			group.Done()
		}()
	}
	group.Wait()
	for _, result := range results {
		total += result
	}
	return total
}

// held starts count goroutines, and returns when each has called hold. The function that it
// returns lets them go, and gives their results.
func held(count int, job func(index int, hold func()) int) (finish func() []int) {
	results := make([]int, count)
	release := make(chan struct{})
	var arrived, ended sync.WaitGroup
	arrived.Add(count)
	ended.Add(count)
	hold := func() {
		arrived.Done()
		<-release
	}
	for i := range results {
		i := i
		go func() {
			results[i] = job(i, hold)
			ended.Done()
		}()
	}
	arrived.Wait()
	return func() []int {
		close(release)
		ended.Wait()
		return results
	}
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	must(0, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// memory gives resident memory, page tables and kernel stacks, in bytes.
func memory() (bytes float64) {
	units := map[string]float64{"VmRSS:": 1024, "VmPTE:": 1024, "Threads:": 16 * 1024}
	words := strings.Fields(string(must(os.ReadFile("/proc/self/status"))))
	for i, word := range words {
		if unit, counts := units[word]; counts {
			bytes += unit * must(strconv.ParseFloat(words[i+1], 64))
		}
	}
	return bytes
}
