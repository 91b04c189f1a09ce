// Package report writes a suite's findings as Markdown, JSON and SVG.
package report

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"plait/bench/internal/stats"
)

// Page is what one suite found.
type Page struct {
	Title string
	// Method says in a paragraph what was run.
	Method string
	Tables []Table
	Charts []Chart
	// Notes say what was left out, and why.
	Notes []string
	// Failures are the measurements that could not be finished.
	Failures []error
	// Data goes in the JSON file, and holds every sample.
	Data any
}

// Table is a header and its rows.
type Table struct {
	Header []string
	Rows   [][]string
}

// Add appends a row.
func (t *Table) Add(cells ...string) { t.Rows = append(t.Rows, cells) }

// Number formats a figure to three significant digits, or whole if it has more.
func Number(value float64) string {
	decimals := 0
	for limit := 100.0; value != 0 && value < limit && decimals < 3; limit /= 10 {
		decimals++
	}
	return strconv.FormatFloat(value, 'f', decimals, 64)
}

// Spread gives the median, and the range if there is more than one sample.
func Spread(samples []float64) string {
	text := Number(stats.Median(samples))
	if len(samples) > 1 {
		text += fmt.Sprintf(" (%s-%s)", Number(slices.Min(samples)), Number(slices.Max(samples)))
	}
	return text
}

// Share gives part as a percentage of whole, or nothing if whole was not measured.
func Share(part, whole float64) string {
	if whole == 0 {
		return ""
	}
	return fmt.Sprintf("%.0f%%", 100*part/whole)
}

// Write replaces the files in dir that belong to the named suite, and returns the Markdown.
func (p Page) Write(dir, name string, setting Setting) (string, error) {
	old, _ := filepath.Glob(filepath.Join(dir, name+"-*.svg"))
	for _, path := range old {
		if err := os.Remove(path); err != nil {
			return "", err
		}
	}
	failures := make([]string, len(p.Failures))
	for i, failure := range p.Failures {
		failures[i] = failure.Error()
	}
	data, err := json.MarshalIndent(map[string]any{
		"setting": setting, "method": p.Method, "results": p.Data, "notes": p.Notes, "failures": failures,
	}, "", "  ")
	if err != nil {
		return "", err
	}

	files := map[string]string{name + ".json": string(data) + "\n"}
	blocks := []string{"# " + p.Title, p.Method}
	for _, table := range p.Tables {
		if len(table.Rows) > 0 {
			blocks = append(blocks, table.markdown())
		}
	}
	blocks = append(blocks, p.Notes...)
	for _, failure := range failures {
		blocks = append(blocks, "**Failed:** "+failure)
	}
	for _, chart := range p.Charts {
		if len(chart.Bars) > 0 {
			file := fmt.Sprintf("%s-%s.svg", name, chart.Name)
			files[file] = chart.svg()
			blocks = append(blocks, fmt.Sprintf("![%s](%s)", chart.Title, file))
		}
	}
	markdown := strings.Join(append(blocks, setting.markdown()), "\n\n") + "\n"
	files[name+".md"] = markdown
	for file, text := range files {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, file), []byte(text), 0o644))
	}
	return markdown, err
}

// markdown pads the columns, since the table is also read in a terminal.
func (t Table) markdown() string {
	widths := make([]int, len(t.Header))
	rule := make([]string, len(t.Header))
	for column, title := range t.Header {
		widths[column] = max(3, len(title))
		for _, row := range t.Rows {
			widths[column] = max(widths[column], len(row[column]))
		}
		rule[column] = strings.Repeat("-", widths[column])
	}
	var lines []string
	for _, row := range slices.Concat([][]string{t.Header, rule}, t.Rows) {
		line := "|"
		for column, cell := range row {
			line += fmt.Sprintf(" %-*s |", widths[column], cell)
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n")
}
