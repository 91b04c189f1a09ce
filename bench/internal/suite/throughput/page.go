package throughput

import (
	"fmt"
	"slices"

	"plait/bench/internal/report"
	"plait/bench/internal/stats"
	"plait/bench/internal/system"
)

func (o Options) page(systems []system.System, found results) report.Page {
	costs := report.Table{Header: []string{
		"System", "MiB/s", "Of the disk's limit", "Broker CPU s/GiB", "Client CPU s/GiB", "Peak MiB a node", "Unflushed MiB",
	}}
	latencies := report.Table{Header: []string{"System", "Records/s"}}
	for _, kind := range []string{"Ack", "End to end"} {
		for _, p := range percentiles {
			latencies.Header = append(latencies.Header, fmt.Sprintf("%s %s ms", kind, p.name))
		}
	}
	rates := report.Chart{Name: "rate", Title: "Throughput, MiB/s"}
	spending := report.Chart{Name: "cpu", Title: "Broker CPU, seconds per GiB"}
	memories := report.Chart{Name: "memory", Title: "Peak memory of a node, MiB"}
	delays := report.Chart{Name: "latency", Title: "End-to-end latency, ms", Logarithmic: true}

	for _, s := range systems {
		rounds := found.Rounds[s.Name]
		if len(rounds) == 0 {
			continue
		}
		rate := stats.Of(rounds, func(r round) float64 { return r.MiBPerSecond })
		cpu := stats.Of(rounds, func(r round) float64 { return r.BrokerCPUPerGiB })
		client := stats.Of(rounds, func(r round) float64 { return r.ClientCPUPerGiB })
		memory := stats.Of(rounds, func(r round) float64 { return stats.MiB(r.PeakMemoryBytes) })
		unflushed := stats.Of(rounds, func(r round) float64 { return stats.MiB(r.UnflushedBytes) })
		share := "-"
		if len(found.DiskLimits) > 0 {
			share = fmt.Sprintf("%.0f%%", 100*stats.Median(rate)/stats.Median(found.DiskLimits))
		}
		costs.Add(s.Label, report.Spread(rate), share, report.Spread(cpu), report.Spread(client), report.Spread(memory), report.Spread(unflushed))
		rates.Add("", s.Label, stats.Median(rate))
		spending.Add("", s.Label, stats.Median(cpu))
		memories.Add("", s.Label, stats.Median(memory))

		for i, fixed := range o.Rates {
			var ackCells, readCells []string
			for _, p := range percentiles {
				acked := stats.Of(rounds, func(r round) float64 { return r.Latencies[i].Acked[p.name] })
				read := stats.Of(rounds, func(r round) float64 { return r.Latencies[i].Read[p.name] })
				ackCells, readCells = append(ackCells, report.Spread(acked)), append(readCells, report.Spread(read))
				delays.Add(fmt.Sprintf("%s at %d records/s", p.name, fixed), s.Label, stats.Median(read))
			}
			latencies.Add(slices.Concat([]string{s.Label, fmt.Sprint(fixed)}, ackCells, readCells)...)
		}
	}
	if len(found.DiskLimits) > 0 {
		costs.Add("The disk's limit", report.Spread(found.DiskLimits), "", "", "", "", "")
		rates.Add("", "The disk's limit", stats.Median(found.DiskLimits))
	}

	method := fmt.Sprintf("Records of %d random bytes, %d partitions, three replicas, idempotent with acks=all, "+
		"and a consumer that reads along and checks every byte. A run at full speed stops at %.0f MiB or %s; "+
		"one at a fixed rate lasts %s. CPU and unflushed bytes are summed over the three nodes. "+
		"The disk's limit is the rate of one plain synced writer while three run at once.",
		o.Shape.RecordBytes, o.Shape.Partitions, stats.MiB(o.MaxBytes), o.MaxTime, o.LatencyTime)
	if o.Rounds > 1 {
		method += fmt.Sprintf(" Each figure is the median of %d rounds, with their range.", o.Rounds)
	}
	return report.Page{
		Title: "Throughput and latency", Method: method, Data: found,
		Tables: []report.Table{costs, latencies},
		Charts: []report.Chart{rates, delays, spending, memories},
	}
}
