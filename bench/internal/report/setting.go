package report

import (
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"plait/bench/internal/process"
)

// Setting is what a reader needs in order to repeat a run.
type Setting struct {
	Command     string    `json:"command"`
	Time        time.Time `json:"time"`
	Processor   string    `json:"processor"`
	Cores       int       `json:"cores"`
	MemoryBytes int64     `json:"memory_bytes"`
	Kernel      string    `json:"kernel"`
	Versions    []string  `json:"versions"`
}

// NewSetting describes this machine and this run. What cannot be read is left blank.
func NewSetting(versions []string) Setting {
	kernel, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	memory, _ := process.ReadSizes("/proc/meminfo")
	processors, _ := os.ReadFile("/proc/cpuinfo")
	_, model, _ := strings.Cut(string(processors), "model name\t: ")
	model, _, _ = strings.Cut(model, "\n")
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range build.Deps {
			if strings.HasSuffix(module.Path, "/franz-go") {
				versions = append(versions, "franz-go "+module.Version)
			}
		}
	}
	return Setting{
		Command:     strings.Join(append([]string{"bench/run"}, os.Args[1:]...), " "),
		Time:        time.Now().UTC().Truncate(time.Second),
		Processor:   model,
		Cores:       runtime.NumCPU(),
		MemoryBytes: memory["MemTotal"],
		Kernel:      strings.TrimSpace(string(kernel)),
		Versions:    slices.Compact(versions),
	}
}

func (s Setting) markdown() string {
	return fmt.Sprintf("`%s`, on %s. %d cores (%s), %.0f GiB, Linux %s. %s.",
		s.Command, s.Time.Format(time.DateOnly), s.Cores, s.Processor, float64(s.MemoryBytes)/(1<<30),
		s.Kernel, strings.Join(s.Versions, ", "))
}
