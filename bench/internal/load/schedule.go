package load

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const tick = time.Millisecond

// schedule fixes in advance when each record is due. Latency counts from then, and not from when
// the record could be sent, so a stall is charged to every record that it held up.
type schedule struct {
	start time.Time
	// rate is in records a second. Those of one tick are due together.
	rate int64
}

// due returns when the nth record is to be sent.
func (s schedule) due(n int64) time.Time {
	return s.start.Add(time.Duration(n*int64(time.Second/tick)/s.rate) * tick)
}

// metronome beats once a tick. Go's own timers can be a millisecond late, which would count as latency.
type metronome struct{ *os.File }

func newMetronome() (metronome, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return metronome{}, err
	}
	period := unix.NsecToTimespec(int64(tick))
	if err := unix.TimerfdSettime(fd, 0, &unix.ItimerSpec{Interval: period, Value: period}, nil); err != nil {
		unix.Close(fd)
		return metronome{}, err
	}
	return metronome{os.NewFile(uintptr(fd), "metronome")}, nil
}

// waitUntil returns on the first beat after when, or at once if that time has passed.
func (m metronome) waitUntil(when time.Time) error {
	var beats [8]byte
	for time.Now().Before(when) {
		if _, err := m.Read(beats[:]); err != nil {
			return err
		}
	}
	return nil
}
