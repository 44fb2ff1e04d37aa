package history

import "slices"

// checkCommits requires each lookup to find the last commit that is known to have taken effect, or one that may have followed it.
func (c *checker) checkCommits() {
	commits, lookups := map[string][]Commit{}, map[string][]Lookup{}
	for _, commit := range c.Commits {
		commit.Outcome = c.fate(commit.Outcome, commit.Transaction)
		commits[commit.Slot] = append(commits[commit.Slot], commit)
	}
	for _, l := range c.Lookups {
		lookups[l.Slot] = append(lookups[l.Slot], l)
	}
	for slot, lookups := range lookups {
		slices.SortFunc(lookups, func(a, b Lookup) int { return int(a.At - b.At) })
		c.checkSlot(commits[slot], lookups)
	}
}

func (c *checker) checkSlot(commits []Commit, lookups []Lookup) {
	floor := Commit{Value: None} // Nothing that ended before this began may be found.
	for _, l := range lookups {
		var sources []Commit
		failed := false
		for _, commit := range commits {
			switch {
			case commit.Began > l.At:
				continue
			case commit.Outcome == Acknowledged && commit.Began > floor.Began:
				floor = commit
			}
			if commit.Value == l.Value && commit.Outcome == Failed {
				failed = true
			} else if commit.Value == l.Value {
				sources = append(sources, commit)
			}
		}
		current := slices.IndexFunc(sources, func(source Commit) bool { return source.Ended >= floor.Began })
		switch {
		case current >= 0:
			if sources[current].Began > floor.Began {
				floor = sources[current]
			}
		case l.Value == None && floor.Value == None:
		case l.Value == None || len(sources) > 0:
			c.report(c.missing(WentBack, floor.Transaction), "%s is at %d, after %d", l.Slot, l.Value, floor.Value)
		case failed:
			c.report(Aborted, "%s is at %d", l.Slot, l.Value)
		default:
			c.report(Invented, "%s is at %d", l.Slot, l.Value)
		}
	}
}
