package audit

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/scramcred"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/plugins/security/internal/acl"
	"github.com/klamm/klamm/plugins/security/internal/users"
)

// A reader finds the changes in one API's request and response.
type reader func(r report, req kmsg.Request, resp kmsg.Response)

func reads[Request kmsg.Request, Response kmsg.Response](read func(report, Request, Response)) reader {
	return func(r report, req kmsg.Request, resp kmsg.Response) { read(r, req.(Request), resp.(Response)) }
}

// readers has the APIs that change the cluster, or destroy what clients stored.
func readers() map[kmsg.Key]reader {
	return map[kmsg.Key]reader{
		kmsg.CreateTopics:              reads(report.createTopics),
		kmsg.DeleteTopics:              reads(report.deleteTopics),
		kmsg.CreatePartitions:          reads(report.createPartitions),
		kmsg.DeleteRecords:             reads(report.deleteRecords),
		kmsg.ElectLeaders:              reads(report.electLeaders),
		kmsg.AlterPartitionAssignments: reads(report.reassign),
		kmsg.DeleteGroups:              reads(report.deleteGroups),
		kmsg.OffsetDelete:              reads(report.deleteOffsets),
		kmsg.CreateACLs:                reads(report.createACLs),
		kmsg.DeleteACLs:                reads(report.deleteACLs),
		kmsg.AlterUserSCRAMCredentials: reads(report.alterUsers),
		kmsg.AlterClientQuotas:         reads(report.alterQuotas),
		kmsg.AlterConfigs:              reads(report.replaceConfigs),
		kmsg.IncrementalAlterConfigs:   reads(report.alterConfigs),
	}
}

// Watches reports whether the API makes changes.
func (l *Log) Watches(key kmsg.Key) bool { return l.readers[key] != nil }

// Served records each change that a request made, or failed to make.
func (l *Log) Served(from api.Caller, req kmsg.Request, resp kmsg.Response) {
	key := kmsg.Key(req.Key())
	l.readers[key](report{l, from, key.Name(), l.publicKeys()}, req, resp)
}

// A report turns one request into events.
type report struct {
	log    *Log
	from   api.Caller
	action string
	public publicKeys
}

// add leaves out what was refused for want of a right, which the refusing has recorded.
func (r report) add(resource kernel.ResourceType, name, detail string, code int16, message *string) {
	e := api.Event{Caller: r.from, Action: r.action, Resource: resource, Name: name, Detail: detail, Err: kerr.ErrorForCode(code)}
	if e.Err != nil && message != nil {
		e.Err = api.Errorf(kerr.TypedErrorForCode(code), "%s", *message)
	}
	if !lacksRight(code) {
		r.log.Record(e)
	}
}

func (r report) createTopics(req *kmsg.CreateTopicsRequest, resp *kmsg.CreateTopicsResponse) {
	if req.ValidateOnly {
		return
	}
	details := map[string]string{}
	for _, t := range req.Topics {
		var words []string
		if partitions := max(int(t.NumPartitions), len(t.ReplicaAssignment)); partitions > 0 {
			words = append(words, fmt.Sprint("partitions=", partitions))
		}
		if t.ReplicationFactor > 0 {
			words = append(words, fmt.Sprint("replication.factor=", t.ReplicationFactor))
		}
		for _, c := range t.Configs {
			words = append(words, r.show(kmsg.ConfigResourceTypeTopic, c.Name, c.Value))
		}
		details[t.Topic] = strings.Join(words, ", ")
	}
	for _, t := range resp.Topics {
		r.add(kernel.TopicResource, t.Topic, details[t.Topic], t.ErrorCode, t.ErrorMessage)
	}
}

func (r report) deleteTopics(_ *kmsg.DeleteTopicsRequest, resp *kmsg.DeleteTopicsResponse) {
	for _, t := range resp.Topics {
		r.add(kernel.TopicResource, *cmp.Or(t.Topic, new("")), "", t.ErrorCode, t.ErrorMessage)
	}
}

func (r report) createPartitions(req *kmsg.CreatePartitionsRequest, resp *kmsg.CreatePartitionsResponse) {
	if req.ValidateOnly {
		return
	}
	counts := map[string]int32{}
	for _, t := range req.Topics {
		counts[t.Topic] = t.Count
	}
	for _, t := range resp.Topics {
		r.add(kernel.TopicResource, t.Topic, fmt.Sprint("partitions=", counts[t.Topic]), t.ErrorCode, t.ErrorMessage)
	}
}

func (r report) deleteRecords(req *kmsg.DeleteRecordsRequest, resp *kmsg.DeleteRecordsResponse) {
	// The handler answers row by row. A failure may come after the leader has deleted, so it too names the offset.
	for i, t := range resp.Topics {
		for j, p := range t.Partitions {
			offset := p.LowWatermark
			if p.ErrorCode != 0 {
				offset = req.Topics[i].Partitions[j].Offset
			}
			r.add(kernel.TopicResource, t.Topic, fmt.Sprintf("partition %d, before offset %d", p.Partition, offset), p.ErrorCode, nil)
		}
	}
}

func (r report) electLeaders(req *kmsg.ElectLeadersRequest, resp *kmsg.ElectLeadersResponse) {
	kind := "preferred"
	if req.ElectionType != 0 {
		kind = "unclean"
	}
	if resp.ErrorCode != 0 {
		r.add(kernel.ClusterResource, "", kind, resp.ErrorCode, nil)
		return
	}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			if p.ErrorCode != kerr.ElectionNotNeeded.Code {
				r.add(kernel.TopicResource, t.Topic, fmt.Sprintf("partition %d, %s", p.Partition, kind), p.ErrorCode, p.ErrorMessage)
			}
		}
	}
}

func (r report) reassign(req *kmsg.AlterPartitionAssignmentsRequest, resp *kmsg.AlterPartitionAssignmentsResponse) {
	// The handler answers row by row.
	for i, t := range resp.Topics {
		for j, p := range t.Partitions {
			detail := fmt.Sprintf("partition %d, cancel", p.Partition)
			if replicas := req.Topics[i].Partitions[j].Replicas; replicas != nil {
				detail = fmt.Sprintf("partition %d, to brokers %v", p.Partition, replicas)
			}
			r.add(kernel.TopicResource, t.Topic, detail, p.ErrorCode, p.ErrorMessage)
		}
	}
}

func (r report) deleteGroups(_ *kmsg.DeleteGroupsRequest, resp *kmsg.DeleteGroupsResponse) {
	for _, g := range resp.Groups {
		r.add(kernel.GroupResource, g.Group, "", g.ErrorCode, nil)
	}
}

func (r report) deleteOffsets(req *kmsg.OffsetDeleteRequest, resp *kmsg.OffsetDeleteResponse) {
	if resp.ErrorCode != 0 {
		r.add(kernel.GroupResource, req.Group, "", resp.ErrorCode, nil)
	}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			r.add(kernel.GroupResource, req.Group, fmt.Sprintf("topic %s, partition %d", t.Topic, p.Partition), p.ErrorCode, nil)
		}
	}
}

func (r report) createACLs(req *kmsg.CreateACLsRequest, resp *kmsg.CreateACLsResponse) {
	for i, result := range resp.Results {
		r.addACL(acl.Created(req.Creations[i]), result.ErrorCode, result.ErrorMessage)
	}
}

func (r report) deleteACLs(_ *kmsg.DeleteACLsRequest, resp *kmsg.DeleteACLsResponse) {
	for _, result := range resp.Results {
		for _, m := range result.MatchingACLs {
			r.addACL(acl.Deleted(m), m.ErrorCode, m.ErrorMessage)
		}
		if result.ErrorCode != 0 {
			r.add("", "", "", result.ErrorCode, result.ErrorMessage)
		}
	}
}

func (r report) addACL(b acl.Binding, code int16, message *string) {
	detail := fmt.Sprintf("%s: %s %s from host %.100s to %s", acl.PascalCase(b.Kind), acl.PascalCase(b.Permission), acl.PascalCase(b.Operation), b.Host, b.Principal)
	r.add(kernel.ResourceType(acl.PascalCase(b.Type)), b.Name, detail, code, message)
}

func (r report) alterUsers(req *kmsg.AlterUserSCRAMCredentialsRequest, resp *kmsg.AlterUserSCRAMCredentialsResponse) {
	words := map[string][]string{}
	note := func(user, verb string, mechanism int8) {
		m, _ := scramcred.Numbered(mechanism)
		words[user] = append(words[user], verb+" "+string(m))
	}
	for _, d := range req.Deletions {
		note(d.Name, "delete", d.Mechanism)
	}
	for _, u := range req.Upsertions {
		note(u.Name, "set", u.Mechanism)
	}
	for _, result := range resp.Results {
		r.add(users.Resource, result.User, strings.Join(words[result.User], ", "), result.ErrorCode, result.ErrorMessage)
	}
}
