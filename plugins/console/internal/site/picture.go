package site

import (
	"fmt"
	"slices"

	"github.com/klamm/klamm/internal/cleaning/facts"
	"github.com/klamm/klamm/plugins/internal/cleanup/report"
)

// A picture shows a log's segments in a row, oldest first. Places and widths are percentages.
type picture struct {
	Blocks []block
	// Bands show from where each hold reaches.
	Bands      []band
	Legend     []legend
	Start, End int64
	// Omitted counts the segments in the middle of a long log that are not drawn.
	Omitted int
}

type block struct {
	report.Segment
	tone
	X, Width float64
}

// Middle is where the block's label goes, or 0 if it has no room for one.
func (b block) Middle() float64 {
	const room = 5.5
	if b.Width < room {
		return 0
	}
	return b.X + b.Width/2
}

type band struct {
	facts.Hold
	X, Width float64
}

type legend struct {
	tone
	Segments int
	Bytes    int64
}

// A tone is a kind of fate, with the class that colours it.
type tone struct{ Class, Label string }

func toneOf(code report.Code) tone {
	switch code {
	case report.Due:
		return tone{"due", "Goes next"}
	case report.Held:
		return tone{"held", "Held by a policy"}
	case report.Retained, report.NoPolicy:
		return tone{"kept", "Retained"}
	case report.Compacted:
		return tone{"compacted", "Compacted"}
	case report.Active, report.Empty:
		return tone{"active", "Being written"}
	case report.CompactionLag, report.DirtyRatio, report.Unreplicated, report.OpenTransaction, report.OutOfSync:
		return tone{"waiting", "Waiting"}
	}
	return tone{"blocked", "Cleanup is blocked"}
}

// newPicture colours each segment by why it is there.
func newPicture(r report.Replica) picture {
	p := layOut(r, func(s *report.Segment) tone {
		if s.Code == report.Retained && r.Next != nil && s.Expires > 0 && s.Expires <= r.Next.At {
			return toneOf(report.Due)
		}
		return toneOf(s.Code)
	})
	for _, h := range r.Holds {
		x := p.place(h.From)
		p.Bands = append(p.Bands, band{h, min(x, 99.5), max(100-x, 0.5)})
	}
	return p
}

// newOutlook colours each segment by what some passes would do to it.
func newOutlook(r report.Replica, passes []facts.Pass) picture {
	return layOut(r, func(s *report.Segment) tone {
		for _, pass := range passes {
			switch {
			case pass.Kind == facts.Retention && s.Base < pass.Below:
				s.Text = pass.Reason
				return tone{"due", "Would be deleted"}
			case pass.Kind == facts.Compaction && s.Base < pass.Below && s.End > pass.From:
				s.Text = ""
				return tone{"compacted", "Would be compacted"}
			}
		}
		s.Text = ""
		return tone{"kept", "Stays"}
	})
}

// layOut shares most of the width out by size, and the rest evenly, so that a small segment shows too.
func layOut(r report.Replica, paint func(*report.Segment) tone) picture {
	const even = 25
	p := picture{Start: r.Start, End: r.End, Omitted: r.SegmentCount - len(r.Segments)}
	var total, x float64
	for _, s := range r.Segments {
		total += float64(s.Bytes + 1)
	}
	for _, s := range r.Segments {
		t := paint(&s)
		b := block{s, t, x, even/float64(len(r.Segments)) + (100-even)*float64(s.Bytes+1)/total}
		p.Blocks, x = append(p.Blocks, b), x+b.Width
		i := slices.IndexFunc(p.Legend, func(l legend) bool { return l.tone == t })
		if i < 0 {
			i, p.Legend = len(p.Legend), append(p.Legend, legend{tone: t})
		}
		p.Legend[i].Segments++
		p.Legend[i].Bytes += s.Bytes
	}
	return p
}

// place returns where an offset lies.
func (p picture) place(offset int64) float64 {
	for _, b := range p.Blocks {
		if offset < b.End {
			return b.X + b.Width*float64(max(offset-b.Base, 0))/float64(max(b.End-b.Base, 1))
		}
	}
	return 100
}

// share writes a percentage for an attribute of SVG.
func share(percentage float64) string { return fmt.Sprintf("%.3f%%", percentage) }
