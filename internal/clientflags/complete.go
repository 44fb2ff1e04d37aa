package clientflags

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// completionTimeout bounds how long a shell hangs on Tab.
const completionTimeout = 3 * time.Second

// Complete makes the shell offer names for those of cmd's flags.
func Complete(cmd *cobra.Command, names cobra.CompletionFunc, flags ...string) {
	for _, flag := range flags {
		if err := cmd.RegisterFlagCompletionFunc(flag, names); err != nil {
			panic(err) // The flag is not declared.
		}
	}
}

// OneOf completes to fixed words.
func OneOf(words ...string) cobra.CompletionFunc {
	return cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)
}

// Topics completes to the topics of the cluster that the line so far names.
func (f *Flags) Topics() cobra.CompletionFunc {
	return f.live(func(ctx context.Context, client *kgo.Client) (names []string, err error) {
		resp, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, client)
		if err != nil {
			return nil, err
		}
		for _, t := range resp.Topics {
			if t.Topic != nil {
				names = append(names, *t.Topic)
			}
		}
		return names, nil
	})
}

// Groups completes to its groups.
func (f *Flags) Groups() cobra.CompletionFunc {
	return f.live(func(ctx context.Context, client *kgo.Client) (names []string, err error) {
		resp, err := kmsg.NewPtrListGroupsRequest().RequestWith(ctx, client)
		if resp != nil { // Some brokers may have answered.
			for _, g := range resp.Groups {
				names = append(names, g.Group)
			}
		}
		return names, err
	})
}

// Brokers completes to the ids of its live brokers.
func (f *Flags) Brokers() cobra.CompletionFunc {
	return f.live(func(ctx context.Context, client *kgo.Client) (ids []string, err error) {
		req := kmsg.NewPtrMetadataRequest()
		req.Topics = []kmsg.MetadataRequestTopic{}
		resp, err := req.RequestWith(ctx, client)
		if err != nil {
			return nil, err
		}
		for _, b := range resp.Brokers {
			ids = append(ids, strconv.Itoa(int(b.NodeID)))
		}
		return ids, nil
	})
}

func (f *Flags) live(list func(context.Context, *kgo.Client) ([]string, error)) cobra.CompletionFunc {
	return Offer(func(ctx context.Context) (names []string, err error) {
		err = f.Run(ctx, func(ctx context.Context, client *kgo.Client) (err error) {
			names, err = list(ctx, client)
			return err
		})
		return names, err
	})
}

// Offer completes to the names that list finds within a few seconds. A failure is silent. Names with characters
// that mean something to a shell are left out, since others choose them and a completion script may evaluate them.
func Offer(list func(context.Context) ([]string, error)) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		names, err := list(ctx)
		if err != nil {
			cobra.CompDebugln(err.Error(), false)
		}
		names = slices.DeleteFunc(names, func(name string) bool {
			return !strings.HasPrefix(name, typed) || strings.ContainsFunc(name, func(r rune) bool {
				return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("._-/@+", r)
			})
		})
		slices.Sort(names)
		return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
	}
}
