package admin

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/kafka/api"
)

func (s *service) describeLogDirs(c *api.Call, req *kmsg.DescribeLogDirsRequest, resp *kmsg.DescribeLogDirsResponse) api.Completion {
	if resp.ErrorCode = api.Code(c.Authorize(api.Cluster(kernel.Describe), "")); resp.ErrorCode != 0 {
		return nil
	}
	asked := selectionOf(req.Topics, func(t kmsg.DescribeLogDirsRequestTopic) (string, []int32) { return t.Topic, t.Partitions })
	for _, d := range s.host.Partitions().Dirs() {
		dir := kmsg.NewDescribeLogDirsResponseDir()
		dir.Dir = d.Path
		if d.Err != nil {
			dir.ErrorCode = kerr.KafkaStorageError.Code
			resp.Dirs = append(resp.Dirs, dir)
			continue
		}
		dir.TotalBytes, dir.UsableBytes = d.TotalBytes, d.FreeBytes
		for name, partitions := range byTopic(selected(d.LogBytes, asked)) {
			topic := kmsg.DescribeLogDirsResponseDirTopic{Topic: name}
			for _, tp := range partitions {
				topic.Partitions = append(topic.Partitions,
					kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: tp.Partition, Size: d.LogBytes[tp]})
			}
			dir.Topics = append(dir.Topics, topic)
		}
		resp.Dirs = append(resp.Dirs, dir)
	}
	return nil
}
