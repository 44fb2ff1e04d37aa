package discovery

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/plugins/kafka/api"
)

// apiVersions lists the table. It announces no features, which keeps clients on the classic protocols.
// The server itself answers a version that is too new.
func (s *service) apiVersions(_ *api.Call, req *kmsg.ApiVersionsRequest, resp *kmsg.ApiVersionsResponse) api.Completion {
	switch {
	case req.Version >= 3 && (!isSoftwareName(req.ClientSoftwareName) || !isSoftwareName(req.ClientSoftwareVersion)),
		(req.ClusterID == nil) != (req.NodeID == -1):
		resp.ErrorCode = kerr.InvalidRequest.Code
		return nil
	case req.ClusterID != nil && s.isOtherThan(*req.ClusterID, req.NodeID):
		resp.ErrorCode = kerr.RebootstrapRequired.Code
		return nil
	}
	for _, e := range s.table.Entries() {
		row := kmsg.ApiVersionsResponseApiKey{ApiKey: e.Key.Int16(), MinVersion: e.Min, MaxVersion: e.Max}
		if e.AdvertiseFromZero {
			row.MinVersion = 0
		}
		resp.ApiKeys = append(resp.ApiKeys, row)
	}
	return nil
}

// isOtherThan reports whether the client has reached another broker than it meant to, as when an address is reused.
func (s *service) isOtherThan(clusterID string, nodeID int32) bool {
	if int32(s.host.ID()) != nodeID {
		return true
	}
	select {
	case <-s.host.Ready():
		return s.host.Image().ClusterID != clusterID
	default:
		return false
	}
}

// isSoftwareName is Kafka's rule: letters and digits, with dots and hyphens only between them.
func isSoftwareName(s string) bool {
	const alphanumerics = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	return s != "" && strings.Trim(s, ".-") == s && strings.Trim(s, alphanumerics+".-") == ""
}
