package plateau

import (
	"fmt"

	"plait/bench/internal/report"
)

var figures = []struct {
	name, label string
	of          func(step) float64
}{
	{"memory", "Memory, MiB", func(s step) float64 { return s.MemoryMiB }},
	{"disk", "Disk, MiB", func(s step) float64 { return s.DiskMiB }},
	{"restart", "Restart, ms", func(s step) float64 { return s.RestartMillis }},
}

func (o Options) page(results []result) report.Page {
	thirds := []string{"First third", "Middle third", "Last third"}
	table := report.Table{Header: []string{"Workload", "Figure", thirds[0], thirds[1], thirds[2], "Growth", "Noise", "Levels off"}}
	charts := make([]report.Chart, len(figures))
	var notes []string
	for _, r := range results {
		notes = append(notes, fmt.Sprintf("`%s`: %s.", r.Workload, r.Work))
		for i, f := range figures {
			t := r.Trends[f.name]
			table.Add(r.Workload, f.label, report.Number(t.Thirds[0]), report.Number(t.Thirds[1]), report.Number(t.Thirds[2]),
				fmt.Sprintf("%+.1f%%", 100*t.Growth), fmt.Sprintf("%.1f%%", 100*t.Noise), t.verdict())
			charts[i].Name, charts[i].Title = f.name, f.label
			for third, mean := range t.Thirds {
				charts[i].Add(r.Workload, thirds[third], mean)
			}
		}
	}
	return report.Page{
		Title: "Levelling off",
		Method: fmt.Sprintf("Each workload runs on a fresh cluster, in %d equal steps. Memory (resident) and disk are sampled every %s, "+
			"and are the larger of two nodes that are never restarted. The third node gets SIGKILL as each step ends, and is timed from "+
			"its start until it is ready. A figure levels off if its mean over the last third of the steps is at most %.0f%% above "+
			"its mean over the middle third, each without its highest and lowest tenth. Noise is two standard errors of that growth, from the scatter between steps.",
			o.Steps, sampleInterval, 100*tolerance),
		Tables: []report.Table{table},
		Charts: charts,
		Notes:  notes,
		Data:   results,
	}
}
