package overload

import (
	"fmt"
	"slices"

	"plait/bench/internal/report"
	"plait/bench/internal/stats"
)

const (
	leastKept = 0.9
	// mostLate is the share of the offer that the client may fail to send by its own fault.
	mostLate = 0.1
	// mostDrift is how many times faster one closed loop may be than the other, if their mean is to stand for both.
	mostDrift = 1.5
)

// result has its rates in requests a second.
type result struct {
	Load string `json:"load"`
	// Before and After are what the best closed loop carried.
	Before  float64 `json:"rate_before"`
	After   float64 `json:"rate_after"`
	Offered float64 `json:"rate_offered"`
	Carried float64 `json:"rate_under_overload"`
	// WithConsumers is not judged, since their replies are work that the closed loops do not ask for.
	WithConsumers float64 `json:"rate_with_consumers"`

	// Late counts the requests that were due and unsent at the end, on sockets that were not blocked.
	Due     int64 `json:"requests_due"`
	Late    int64 `json:"requests_late"`
	Refused int64 `json:"requests_refused"`
	Blocked int   `json:"sockets_blocked"`
	Dropped int64 `json:"sockets_dropped"`

	EmptyBytes   int64   `json:"empty_node_memory_bytes"`
	PeakBytes    []int64 `json:"peak_memory_bytes"`
	Elections    int     `json:"elections"`
	EpochsPassed int     `json:"leader_epochs_passed"`
	Records      int64   `json:"records_acknowledged"`
	Missing      int64   `json:"records_missing"`
}

func (r result) capacity() float64 { return (r.Before + r.After) / 2 }

// slowdown judges the rounds of one load by their median, since a closed loop alone can vary by more
// than the overload may cost.
func slowdown(rounds []result) error {
	var shares []float64
	for _, r := range rounds {
		shares = append(shares, r.Carried/r.capacity())
	}
	slices.Sort(shares)
	// Of two in the middle, the lower.
	if kept := shares[(len(shares)-1)/2]; kept < leastKept {
		return fmt.Errorf("throughput fell to %s", report.Share(kept, 1))
	}
	return nil
}

// faults says which of the promises that hold in every round were broken.
func (r result) faults(budgetBytes int64) (faults []string) {
	check := func(holds bool, format string, args ...any) {
		if !holds {
			faults = append(faults, fmt.Sprintf(format, args...))
		}
	}
	peak := slices.Max(r.PeakBytes)
	check(float64(r.Late) <= mostLate*float64(r.Due), "the client fell behind by %d of %d requests, so the load was not offered", r.Late, r.Due)
	check(max(r.Before, r.After) <= mostDrift*min(r.Before, r.After),
		"the closed loop carried %.0f before and %.0f after: the nodes did not recover, or the disk's speed changed and -overload-time is too long for it", r.Before, r.After)
	check(r.Blocked > 0 || r.Refused > 0, "nothing pushed back: no socket was blocked, and no request refused")
	check(r.Dropped == 0, "%d producers were cut off without an answer", r.Dropped)
	check(r.Carried > 0, "nothing was carried")
	check(peak <= budgetBytes, "a node's memory reached %.0f MiB, with a budget of %.0f", stats.MiB(peak), stats.MiB(budgetBytes))
	check(r.Elections == 0 && r.EpochsPassed == 0, "%d elections were won, and %d leader epochs passed", r.Elections, r.EpochsPassed)
	check(r.Missing == 0, "%d of %d acknowledged records could not be read back", r.Missing, r.Records)
	return faults
}
