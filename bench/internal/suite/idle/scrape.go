package idle

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"plait/bench/internal/report"
	"plait/bench/internal/stats"
	"plait/bench/internal/system"
)

const scrapesOfEachNode = 5

// scrape is the time that one of Plait's pages of metrics takes to arrive in full.
type scrape struct {
	Path     string  `json:"path"`
	Series   int     `json:"series"`
	Bytes    int64   `json:"bytes"`
	MedianMs float64 `json:"median_ms"`
	WorstMs  float64 `json:"worst_ms"`
}

// scrapeAll leaves a group behind in every partition, and times both pages on every node.
func scrapeAll(ctx context.Context, cluster *system.Cluster, topics []system.Topic) ([]scrape, error) {
	partitions := 0
	for _, topic := range topics {
		partitions += topic.Partitions
		if err := system.PlaitSeek(ctx, cluster.Nodes[0], "behind", topic.Name); err != nil {
			return nil, err
		}
	}
	var scrapes []scrape
	for _, path := range []string{"/metrics", "/metrics/cluster"} {
		var times []float64
		var page string
		for _, node := range slices.Repeat(cluster.Nodes, scrapesOfEachNode) {
			start := time.Now()
			body, err := system.PlaitScrape(ctx, node, path)
			if err != nil {
				return nil, err
			}
			times, page = append(times, stats.Millis(time.Since(start))), string(body)
		}
		series, lags := count(page)
		if path == "/metrics/cluster" && lags != partitions {
			return nil, fmt.Errorf("%s has the lags of %d partitions, not %d", path, lags, partitions)
		}
		scrapes = append(scrapes, scrape{path, series, int64(len(page)), stats.Median(times), slices.Max(times)})
	}
	return scrapes, nil
}

func count(page string) (series, lags int) {
	for line := range strings.Lines(page) {
		if line != "\n" && line[0] != '#' {
			series++
		}
		if strings.HasPrefix(line, "kafka_consumergroup_lag{") {
			lags++
		}
	}
	return series, lags
}

func scrapeTable(scrapes []scrape) report.Table {
	table := report.Table{Header: []string{"Plait's page", "Series", "MiB", "Median ms", "Worst ms"}}
	for _, s := range scrapes {
		table.Add(s.Path, report.Number(float64(s.Series)), report.Number(stats.MiB(s.Bytes)),
			report.Number(s.MedianMs), report.Number(s.WorstMs))
	}
	return table
}
