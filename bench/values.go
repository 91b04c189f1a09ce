package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// size is a flag such as 512KiB or 2GiB.
type size int64

var sizeUnits = []struct {
	suffix string
	bytes  int64
}{{"GiB", 1 << 30}, {"MiB", 1 << 20}, {"KiB", 1 << 10}, {"B", 1}, {"", 1}}

func (s *size) Set(text string) error {
	for _, unit := range sizeUnits {
		if digits, ok := strings.CutSuffix(text, unit.suffix); ok {
			if count, err := strconv.ParseInt(digits, 10, 32); err == nil && count > 0 {
				*s = size(count * unit.bytes)
				return nil
			}
		}
	}
	return errors.New("write a size such as 100B, 512KiB or 2GiB")
}

func (s *size) String() string {
	for _, unit := range sizeUnits {
		if int64(*s)%unit.bytes == 0 {
			return fmt.Sprint(int64(*s)/unit.bytes, unit.suffix)
		}
	}
	return ""
}

// choice is a flag that names some of the known things, with commas, or all of them.
type choice struct {
	chosen *[]string
	known  []string
}

func (c choice) Set(text string) error {
	names := strings.Split(text, ",")
	if text == "all" {
		names = c.known
	}
	for _, name := range names {
		if !slices.Contains(c.known, name) {
			return fmt.Errorf("%q is not one of %s", name, strings.Join(c.known, ", "))
		}
	}
	*c.chosen = slices.DeleteFunc(slices.Clone(c.known), func(name string) bool { return !slices.Contains(names, name) })
	return nil
}

func (c choice) String() string {
	switch {
	case c.chosen == nil:
		return ""
	case len(*c.chosen) == len(c.known):
		return "all"
	default:
		return strings.Join(*c.chosen, ",")
	}
}

// rates is a flag of whole numbers, with commas, or none.
type rates []int64

func (r *rates) Set(text string) error {
	*r = nil
	if text == "none" {
		return nil
	}
	for part := range strings.SplitSeq(text, ",") {
		rate, err := strconv.ParseInt(part, 10, 32)
		if err != nil || rate <= 0 {
			return errors.New("write rates such as 10000,50000, or none")
		}
		*r = append(*r, rate)
	}
	return nil
}

func (r *rates) String() string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint([]int64(*r)), "[]"), " ", ",")
}
