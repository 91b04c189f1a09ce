package network

import (
	"maps"
	"net/netip"
	"testing"
)

func TestConnectionsAreReadWhetherTheSocketIsIPv4OrIPv6(t *testing.T) {
	got := parseBytesSent(`0 0 10.0.1.2:41000 10.0.2.2:7070 cubic rto:204 bytes_sent:99 bytes_acked:90 segs_out:3
0 0 [::ffff:10.0.1.2]:9092 [::ffff:10.0.3.2]:52000 cubic rtt:0.05/0.02 bytes_acked:7`)
	at := netip.MustParseAddrPort
	want := map[Connection]int64{
		{at("10.0.1.2:41000"), at("10.0.2.2:7070")}: 90,
		{at("10.0.1.2:9092"), at("10.0.3.2:52000")}: 7,
	}
	if !maps.Equal(got, want) {
		t.Errorf("read %v, want %v", got, want)
	}
}
