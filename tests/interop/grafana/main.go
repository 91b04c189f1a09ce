// Command grafana decodes dashboards with Grafana's Foundation SDK, which is generated from Grafana's
// schemas. It fails on a field that is unknown, missing or of the wrong type.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/grafana/grafana-foundation-sdk/go/cog"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/prometheus"
	"github.com/grafana/grafana-foundation-sdk/go/stat"
	"github.com/grafana/grafana-foundation-sdk/go/table"
	"github.com/grafana/grafana-foundation-sdk/go/timeseries"
)

func main() {
	runtime := cog.NewRuntime()
	runtime.RegisterDataqueryVariant(prometheus.VariantConfig())
	runtime.RegisterPanelcfgVariant(stat.VariantConfig())
	runtime.RegisterPanelcfgVariant(table.VariantConfig())
	runtime.RegisterPanelcfgVariant(timeseries.VariantConfig())
	for _, path := range os.Args[1:] {
		// A strict decoding that finds no fault returns an empty list of them, which is not nil.
		if err := check(path); err != nil && strings.TrimSpace(err.Error()) != "" {
			fmt.Fprintf(os.Stderr, "%s: %s\n", path, strings.TrimSpace(err.Error()))
			os.Exit(1)
		}
	}
}

func check(path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var board dashboard.Dashboard
	faults := board.UnmarshalJSONStrict(text)
	// The SDK passes over the options of a kind that it was not told of, and is lenient with a
	// panel's field settings.
	var raw struct {
		Panels []struct {
			Type        string
			FieldConfig json.RawMessage
		}
	}
	faults = errors.Join(faults, json.Unmarshal(text, &raw))
	for _, panel := range raw.Panels {
		if _, known := cog.ConfigForPanelcfgVariant(panel.Type); !known {
			return fmt.Errorf("register the schema of the panel type %q", panel.Type)
		}
		faults = errors.Join(faults, new(dashboard.FieldConfigSource).UnmarshalJSONStrict(panel.FieldConfig))
	}
	return errors.Join(faults, board.Validate())
}
