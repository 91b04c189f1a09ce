package failover

import (
	"fmt"
	"slices"

	"plait/bench/internal/probe"
	"plait/bench/internal/report"
	"plait/bench/internal/stats"
	"plait/bench/internal/system"
)

func (o Options) page(systems []system.System, rows []row) report.Page {
	table := report.Table{Header: []string{
		"Fault on the leader's node", "System", "Trials", "Median ms", "Worst ms", "Idle: median / worst", "Loaded: median / worst", "Delivery errors", "Shown in health",
	}}
	medians := report.Chart{Name: "median", Title: "Median gap between acknowledged writes, ms", Logarithmic: true}
	worsts := report.Chart{Name: "worst", Title: "Worst gap between acknowledged writes, ms", Logarithmic: true}
	for _, fault := range o.Faults {
		label := fault.label
		if fault.victim == leaderOfMost {
			label = fmt.Sprintf("SIGKILL, with %d partitions", o.ManyPartitions)
		}
		for _, s := range systems {
			i := slices.IndexFunc(rows, func(r row) bool { return r.Fault == fault.Name && r.System == s.Name })
			if i < 0 {
				continue
			}
			samples := rows[i].Samples
			shown := ""
			if fault.creeping && s.Name == system.Plait {
				shown = shownText(samples)
			}
			errors := ""
			if fault.planned && s.Name != system.NATS {
				errors = errorsText(samples)
			}
			median, worst := summarise(samples)
			table.Add(label, s.Label, fmt.Sprint(len(samples)), median, worst, half(samples, true), half(samples, false), errors, shown)
			medians.Add(label, s.Label, stats.Median(gapsOf(samples)))
			worsts.Add(label, s.Label, slices.Max(gapsOf(samples)))
		}
	}
	return report.Page{
		Title: "Failover",
		Method: fmt.Sprintf("The longest gap between acknowledged writes, for a client that tries every node every %s. "+
			"Trials alternate between a partition that has been idle for %s and a cluster offered %.0f MiB/s. "+
			"A figure after `>` is a trial in which writes had not resumed by then. "+
			"A delivery error is a write that the leader neither acknowledged nor sent elsewhere, counted over all trials.",
			probe.Interval, restTime, stats.MiB(o.LoadBytes)),
		Tables: []report.Table{table},
		Charts: []report.Chart{medians, worsts},
		Data:   rows,
	}
}

func gapsOf(samples []sample) []float64 {
	return stats.Of(samples, func(s sample) float64 { return s.GapMillis })
}

func gapText(millis float64, atLeast bool) string {
	if atLeast {
		return "> " + report.Number(millis)
	}
	return report.Number(millis)
}

func summarise(samples []sample) (median, worst string) {
	gaps := gapsOf(samples)
	open := len(filter(samples, func(s sample) bool { return s.Unrecovered }))
	return gapText(stats.Median(gaps), 2*open >= len(gaps)), gapText(slices.Max(gaps), open > 0)
}

func half(samples []sample, idle bool) string {
	samples = filter(samples, func(s sample) bool { return s.Idle == idle })
	if len(samples) == 0 {
		return ""
	}
	median, worst := summarise(samples)
	return median + " / " + worst
}

func errorsText(samples []sample) string {
	var errors int
	for _, s := range samples {
		errors += s.Errors
	}
	return fmt.Sprint(errors)
}

func shownText(samples []sample) string {
	shown := filter(samples, func(s sample) bool { return s.ShownMillis > 0 })
	text := fmt.Sprintf("%d of %d", len(shown), len(samples))
	if len(shown) > 0 {
		text += ", within " + report.Number(slices.Max(stats.Of(shown, func(s sample) float64 { return s.ShownMillis }))) + " ms"
	}
	return text
}

func filter(samples []sample, keep func(sample) bool) []sample {
	return slices.DeleteFunc(slices.Clone(samples), func(s sample) bool { return !keep(s) })
}
