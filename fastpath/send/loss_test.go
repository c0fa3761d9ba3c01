package send

import (
	"testing"

	"github.com/midplane-net/midplane/wire"
)

func TestTwoLossesAreReportedAsOneButCountedExactly(t *testing.T) {
	var l loss
	l.add(wire.Span{First: 3, End: 5}, wire.ReasonSilent)
	l.add(wire.Span{First: 4, End: 6}, wire.ReasonSilent)
	l.add(wire.Span{First: 10, End: 11}, wire.ReasonStalled)
	if got := l.upTo(20); got != (wire.Span{First: 3, End: 11}) || l.count != 4 || l.reason != wire.ReasonStalled {
		t.Fatalf("%d lost in %v: %v", l.count, got, l.reason)
	}
}

func TestAnAbsenceLosesAllThatIsSentMeanwhile(t *testing.T) {
	var l loss
	if l.start(5, wire.ReasonSilent); !l.upTo(5).Empty() {
		t.Fatal("something is lost before anything is sent")
	}
	l.upTo(7)
	l.stop(9)
	if got := l.upTo(20); got != (wire.Span{First: 5, End: 9}) || l.count != 4 {
		t.Fatalf("%d lost in %v", l.count, got)
	}
}

func TestWhatIsForgivenStaysSo(t *testing.T) {
	l := loss{forgiven: 8}
	l.add(wire.Span{First: 3, End: 8}, wire.ReasonSilent)
	l.start(6, wire.ReasonSilent)
	if got := l.upTo(10); got != (wire.Span{First: 8, End: 10}) {
		t.Fatalf("%v is lost", got)
	}
}
