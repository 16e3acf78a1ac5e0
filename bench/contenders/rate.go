// Go's x/time/rate as a contender; turns.py describes how it is run. Each key has a Limiter in a sharded map.
package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"log"
	"math"
	"math/rand"
	"os"
	"runtime"
	"runtime/debug"
	"sort"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	batch          = 32
	roundLength    = 4000
	orderLengthMin = 64_000
	orderLengthMax = 4_000_000
	integerBytes   = 8
	shardCount     = 100
)

var (
	callName, algorithm             string
	count, periodMs, keys, keyBytes int
	decide                          func(keys string) int // gives how many of the next `stride` keys were admitted
	stride                          int
	workers                         = map[string]*worker{}
	samples                         = make([]int, 0, 1<<22)
)

func newLimiter() *rate.Limiter {
	return rate.NewLimiter(rate.Limit(float64(count)*1000/float64(periodMs)), count)
}

type shard[Key comparable] struct {
	sync.RWMutex
	limiters map[Key]*rate.Limiter
	_        [32]byte // fills the cache line
}

func (s *shard[Key]) find(key Key) *rate.Limiter {
	s.RLock()
	limiter := s.limiters[key]
	s.RUnlock()
	return limiter
}

func (s *shard[Key]) add(key Key) *rate.Limiter {
	s.Lock()
	defer s.Unlock()
	limiter := s.limiters[key]
	if limiter == nil {
		limiter = newLimiter()
		s.limiters[key] = limiter
	}
	return limiter
}

func newShards[Key comparable](room int) *[shardCount]shard[Key] {
	shards := new([shardCount]shard[Key])
	for index := range shards {
		shards[index].limiters = make(map[Key]*rate.Limiter, room/shardCount)
	}
	return shards
}

// A key's last two digits pick its shard, so the key need not be hashed a second time.
func byText(room int) func(string) *rate.Limiter {
	shards := newShards[string](room)
	return func(key string) *rate.Limiter {
		s := &shards[key[len(key)-1]-'0'+10*(key[len(key)-2]-'0')]
		if limiter := s.find(key); limiter != nil {
			return limiter
		}
		return s.add(strings.Clone(key))
	}
}

func byInteger(room int) func(string) *rate.Limiter {
	shards := newShards[uint64](room)
	return func(key string) *rate.Limiter {
		id := binary.LittleEndian.Uint64([]byte(key[:integerBytes]))
		if limiter := shards[id%shardCount].find(id); limiter != nil {
			return limiter
		}
		return shards[id%shardCount].add(id)
	}
}

func newTable(room int) func(string) *rate.Limiter {
	switch keyBytes {
	case 0:
		only := newLimiter()
		return func(string) *rate.Limiter { return only }
	case integerBytes:
		return byInteger(room)
	}
	return byText(room)
}

func one(admitted bool) int {
	if admitted {
		return 1
	}
	return 0
}

// open makes the empty tables, and returns the main one, which is sized for `room` keys.
func open(room int) func(string) *rate.Limiter {
	limiters, items, site, given := newTable(room), newTable(0), newLimiter(), time.Now()
	decide = map[string]func(string) int{
		"take":    func(key string) int { return one(limiters(key).Allow()) },
		"look":    func(key string) int { return one(limiters(key).Tokens() >= 1) },
		"acquire": func(key string) int { return one(limiters(key).Wait(context.Background()) == nil) },
		"at": func(key string) int {
			given = given.Add(5)
			return one(limiters(key).AllowN(given, 1))
		},
		"batch": func(keys string) (admitted int) {
			now := time.Now()
			for index := 0; index < batch; index++ {
				admitted += one(limiters(keys[index*keyBytes:][:keyBytes]).AllowN(now, 1))
			}
			return admitted
		},
		"three": func(key string) int {
			now := time.Now()
			return one(site.AllowN(now, 1) && limiters(key).AllowN(now, 1) && items(key).AllowN(now, 1))
		},
		"cancel": func(key string) int {
			now := time.Now()
			reservation := limiters(key).ReserveN(now, 1)
			admitted := reservation.DelayFrom(now) == 0
			reservation.CancelAt(now)
			return one(admitted)
		},
	}[callName]
	if decide == nil || algorithm != "token-bucket" {
		log.Fatal("unknown call or algorithm")
	}
	return limiters
}

func appendKey(text []byte, id int) []byte {
	if keyBytes <= integerBytes {
		return binary.LittleEndian.AppendUint64(text, uint64(id))[:len(text)+keyBytes]
	}
	text = append(text, "user-"...)
	var buffer [20]byte
	digits := strconv.AppendInt(buffer[:0], int64(id), 10)
	for length := len("user-") + len(digits); length < keyBytes; length++ {
		text = append(text, '0')
	}
	return append(text, digits...)
}

// Keys are laid out in the order of use, as a server finds each one in the request that it has just read.
type worker struct {
	order                             string
	length, next, decisions, admitted int
}

func newWorker(pattern string, thread, threads int) *worker {
	share, random := keys/threads, rand.New(rand.NewSource(int64(thread)))
	length := int(math.Min(math.Max(2*float64(share), orderLengthMin), orderLengthMax))
	pick := func(int) int { return random.Intn(share) }
	switch {
	case pattern == "new":
		length, pick = share, func(index int) int { return index }
	case pattern == "zipf":
		pick = func(int) int { return int(math.Pow(float64(share+1), random.Float64())) - 1 }
	case share == 0:
		pick = func(int) int { return 0 }
	}
	text := make([]byte, 0, length*keyBytes+integerBytes)
	for index := 0; index < length; index++ {
		text = appendKey(text, thread*share+pick(index))
	}
	return &worker{order: string(text), length: length}
}

func (w *worker) round(sampled bool) (admitted int) {
	start, before, step := time.Now(), time.Duration(0), stride*keyBytes
	for index := w.next; index < w.next+roundLength; index += stride {
		admitted += decide(w.order[index*keyBytes:][:step])
		if sampled {
			now := time.Since(start)
			samples = append(samples, int(now-before))
			before = now
		}
	}
	return admitted
}

func (w *worker) work(sampled, once bool, deadline time.Time) {
	w.decisions, w.admitted = 0, 0
	for more := true; more; more = once && w.next != 0 || !once && time.Now().Before(deadline) {
		w.admitted += w.round(sampled)
		w.decisions += roundLength
		w.next = (w.next + roundLength) % w.length
	}
}

func takeTurn(sampled bool, pattern string, threads int, duration time.Duration) {
	team := [2]*worker{{}, {}}
	for thread := 0; thread < threads; thread++ {
		name := fmt.Sprint(pattern, thread, threads)
		if workers[name] == nil {
			workers[name] = newWorker(pattern, thread, threads)
		}
		team[thread] = workers[name]
	}
	samples = append(samples[:0], 0)
	start, done := time.Now(), make(chan bool)
	if threads > 1 {
		go func() {
			team[1].work(false, pattern == "new", start.Add(duration))
			close(done)
		}()
	}
	team[0].work(sampled, pattern == "new", start.Add(duration))
	if threads > 1 {
		<-done
	}
	elapsed := time.Since(start)
	sort.Ints(samples)
	fmt.Println(team[0].decisions+team[1].decisions, team[0].admitted+team[1].admitted, int(elapsed),
		samples[len(samples)*99/100], samples[len(samples)*999/1000], samples[len(samples)-1])
}

func heapBytes() int {
	var statistics runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&statistics)
	return int(statistics.HeapAlloc)
}

func fill() {
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // turn GC off while filling, only to start sooner
	limiters := open(keys)
	var key []byte
	now := time.Now()
	for first := 0; first < shardCount; first++ { // fill one shard at a time, so that it stays in the CPU cache
		for id := first; id < keys; id += shardCount {
			key = appendKey(key[:0], id)
			if callName == "three" {
				decide(string(key))
			} else {
				limiters(string(key)).AllowN(now, 1)
			}
		}
	}
}

func main() {
	if _, err := fmt.Sscan(strings.Join(os.Args[1:], " "), &callName, &algorithm, &count, &periodMs, &keys,
		&keyBytes); err != nil {
		log.Fatal("usage: CALL ALGORITHM COUNT PERIOD_MS KEYS KEY_BYTES")
	}
	if stride = 1; callName == "batch" {
		stride = batch
	}
	before := heapBytes()
	fill()
	fmt.Println(heapBytes() - before)
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var verb, pattern string
		var threads, milliseconds int
		if lines.Text() == "forget" {
			open(0)
			fmt.Println(heapBytes())
		} else if _, err := fmt.Sscan(lines.Text(), &verb, &pattern, &threads, &milliseconds); err == nil {
			takeTurn(verb == "sample", pattern, threads, time.Duration(milliseconds)*time.Millisecond)
		} else {
			log.Fatal("unknown command")
		}
	}
}
