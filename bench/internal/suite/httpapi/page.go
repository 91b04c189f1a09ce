package httpapi

import (
	"fmt"

	"plait/bench/internal/report"
	"plait/bench/internal/stats"
	"plait/bench/internal/system"
)

func (o Options) page(found results) report.Page {
	rates := report.Chart{Name: "bulk", Title: "Throughput, MiB/s"}
	writes := bulkTable("Writing", found.Bulk, func(r bulkResult) transfer { return r.Write }, &rates)
	reads := bulkTable("Reading", found.Bulk, func(r bulkResult) transfer { return r.Read }, &rates)

	singles := report.Table{Header: []string{
		"Single records", "Records/s", "Of NATS's", "p50 ms", "p99 ms", "Broker CPU us a record", "Client CPU us a record",
	}}
	counts := report.Chart{Name: "singles", Title: "Single acknowledged records a second"}
	var nats float64
	for _, r := range found.Singles {
		if r.System == system.NATS {
			nats = r.Rate
		}
	}
	for _, r := range found.Singles {
		singles.Add(r.label, report.Number(r.Rate), report.Share(r.Rate, nats), report.Number(r.Latency.P50), report.Number(r.Latency.P99),
			report.Number(r.BrokerCPUMicros), report.Number(r.ClientCPUMicros))
		counts.Add("", r.label, r.Rate)
	}
	routing := "A third of the HTTP connections are to their partition's leader, as behind a load balancer."
	if o.ToLeaders {
		routing = "Each HTTP connection is to its partition's leader."
	}
	return report.Page{
		Title: "HTTP and the CLI",
		Method: fmt.Sprintf("Each way in writes the same %.0f MiB of %d-byte text records to %d partitions of a fresh cluster, "+
			"and then reads them back and checks them. The text needs no escapes in JSON. %s The CLI reads a file, and writes to a pipe. "+
			"Single records go to one partition or stream with three replicas, for %s, over %d connections that are spread over the nodes "+
			"and each wait for their acknowledgement. NATS has `sync_interval: always`.",
			stats.MiB(o.Bytes), o.Shape.RecordBytes, o.Shape.Partitions, routing, o.SinglesTime, o.Connections),
		Tables: []report.Table{writes, reads, singles},
		Charts: []report.Chart{rates, counts},
		Data:   found,
	}
}

func bulkTable(title string, results []bulkResult, half func(bulkResult) transfer, chart *report.Chart) report.Table {
	table := report.Table{Header: []string{title, "MiB/s", "Of franz-go's", "Of bare sockets'", "Broker CPU s/GiB", "Client CPU s/GiB"}}
	rates := map[string]float64{}
	for _, r := range results {
		rates[r.Way] = half(r).MiBPerSecond
	}
	for _, r := range results {
		t := half(r)
		table.Add(r.Way, report.Number(t.MiBPerSecond), report.Share(t.MiBPerSecond, rates[stockClient]),
			report.Share(t.MiBPerSecond, rates[bareClient]), report.Number(t.BrokerCPUPerGiB), report.Number(t.ClientCPUPerGiB))
		chart.Add(title, r.Way, t.MiBPerSecond)
	}
	return table
}
