package site

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/admin/web"
	"github.com/klamm/klamm/plugins/console/internal/client"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/sdk"
)

// configLink returns the page of an entity's config, or nothing if its kind has none.
func configLink(e sdk.Entity) string {
	switch {
	case e.Kind == sdk.TopicEntity:
		return "/topics/" + e.Name + "/config"
	case e.Kind != sdk.BrokerEntity:
		return ""
	case e.Name == "":
		return "/config"
	}
	return "/brokers/" + e.Name + "/config"
}

func (s *site) addConfig() {
	s.addConfigOf("/topics/{topic}/config", "topics", api.Topic)
	s.addConfigOf("/brokers/{broker}/config", "cluster", api.Cluster)
	s.addConfigOf("/config", "config", api.Cluster)
}

func (s *site) addConfigOf(path, section string, need func(kernel.Operation) api.Need) {
	addPage(s, place{path, need(kernel.DescribeConfigs)}, page[configView]{look{"config", "Config", section}, loadConfig})
	edit := page[editView]{look{"config-edit", "Change config", section}, loadEdit}
	addHTMLPage(s, place{path + "/edit", need(kernel.DescribeConfigs)}, edit)
	addAction(s, place{path + "/preview", need(kernel.AlterConfigs)}, action[client.Edit, preview]{
		parse: parseEdit, do: previewEdit, again: edit.show, harmless: true,
		then: func(w http.ResponseWriter, r *request, p preview) error {
			return s.render(w, r.Call, look{"config-preview", "Preview", section}, p, nil)
		},
	})
	addAction(s, place{path, need(kernel.AlterConfigs)}, action[client.Edit, saved]{
		parse: confirmed[client.Edit], do: saveEdit,
		then: func(w http.ResponseWriter, r *request, result saved) error {
			return redirect(w, r, link(configLink(result.Entity), noticeField, "saved"))
		},
	})
}

// entity returns the one that the path names.
func (r *request) entity() (sdk.Entity, error) {
	if topic := r.Request.PathValue("topic"); topic != "" {
		_, err := r.topic()
		return sdk.Entity{Kind: sdk.TopicEntity, Name: topic}, err
	}
	e := sdk.Entity{Kind: sdk.BrokerEntity, Name: r.Request.PathValue("broker")}
	id, err := strconv.ParseInt(e.Name, 10, 32)
	if _, live := r.site.host.Image().Broker(metadata.BrokerID(id)); e.Name != "" && (err != nil || !live) {
		return e, web.Errorf(http.StatusNotFound, "no broker %.40q is live, and only a broker itself can tell its config", e.Name)
	}
	return e, nil
}

func (r *request) settings() (e sdk.Entity, settings []client.Setting, err error) {
	if e, err = r.entity(); err == nil {
		settings, err = r.kafka.Config(r.Context(), e)
	}
	return e, settings, err
}

type configView struct {
	Entity sdk.Entity `json:"entity"`
	listing[client.Setting]
}

var sources = []string{client.SourceTopic, client.SourceBroker, client.SourceCluster, client.SourceStatic, client.SourceDefault}

var settingColumns = columns[client.Setting]{
	text:  func(s client.Setting) string { return s.Name + " " + s.Source },
	usual: "source", size: 500,
	sorts: map[string]func(a, b client.Setting) int{
		"name":   by(func(s client.Setting) string { return s.Name }),
		"source": by(func(s client.Setting) int { return slices.Index(sources, s.Source) }),
	},
}

func loadConfig(r *request) (configView, error) {
	e, settings, err := r.settings()
	v := configView{e, settingColumns.list(r, settings)}
	return v, cmp.Or(err, r.form.err)
}

type editView struct {
	Entity sdk.Entity
	client.Setting
}

func loadEdit(r *request) (editView, error) {
	e, settings, err := r.settings()
	if err != nil {
		return editView{}, err
	}
	s, ok := find(settings, r.form.text("key"))
	if !ok {
		return editView{}, web.Errorf(http.StatusNotFound, "%s has no key %.200q", e, r.form.text("key"))
	}
	return editView{e, s}, nil
}

func find(settings []client.Setting, key string) (client.Setting, bool) {
	if i := slices.IndexFunc(settings, func(s client.Setting) bool { return s.Name == key }); i >= 0 {
		return settings[i], true
	}
	return client.Setting{}, false
}

func parseEdit(r *request) (client.Edit, error) {
	edit := client.Edit{Set: r.form.settings("more")}
	if key := r.form.text("key"); r.form.flag("unset") {
		edit.Unset = []string{key}
	} else {
		edit.Set[key] = r.form.lines("value")
	}
	return edit, r.form.err
}

// A preview is what a change would do. It has been validated and reviewed, and not stored.
type preview struct {
	Entity   sdk.Entity `json:"entity"`
	Changes  []change   `json:"changes"`
	Warnings []string   `json:"warnings,omitempty"`
	// Cleanup is set where a topic's cleanup is concerned, and the build has the module "inspect".
	Cleanup *cleanupPreview `json:"cleanup,omitempty"`
	// Edit is what saving takes.
	Edit client.Edit `json:"-"`
}

// A change has the values in force before and after. With Unset, the key leaves the entity and New is what it inherits.
type change struct {
	Name  string  `json:"name"`
	Old   *string `json:"old"`
	New   *string `json:"new"`
	Unset bool    `json:"unset,omitempty"`
	// InheritedFrom is the key that then gives the value. It may count in another unit.
	InheritedFrom string `json:"inherited_from,omitempty"`
	Secret        bool   `json:"secret,omitempty"`
}

// Unpreviewed reports whether the change bears on the cleanup of topics, and has no figures for that.
func (p preview) Unpreviewed() bool {
	return p.Cleanup == nil && slices.ContainsFunc(p.Changes, func(c change) bool { return bearsOnCleanup(c.Name) })
}

func bearsOnCleanup(key string) bool {
	return slices.ContainsFunc([]string{"cleanup.", "retention.", "compaction.", "cleanable.", "plugin."}, func(part string) bool {
		return strings.Contains(key, part) && !strings.HasPrefix(key, "offsets.")
	})
}

func previewEdit(r *request, edit client.Edit) (preview, error) {
	e, settings, err := r.settings()
	if err != nil {
		return preview{}, err
	}
	warnings, err := r.kafka.Alter(r.Context(), e, edit, true)
	if err != nil {
		return preview{}, err
	}
	return newPreview(r, e, settings, edit, warnings), nil
}

func newPreview(r *request, e sdk.Entity, settings []client.Setting, edit client.Edit, warnings []string) preview {
	p := preview{Entity: e, Edit: edit, Warnings: warnings, Changes: []change{}}
	for _, key := range slices.Sorted(slices.Values(slices.AppendSeq(slices.Clone(edit.Unset), maps.Keys(edit.Set)))) {
		s, _ := find(settings, key)
		c := change{Name: key, Old: s.Value, Secret: s.Secret}
		if value, set := edit.Set[key]; !set {
			layer := inherited(s)
			c.New, c.Unset, c.InheritedFrom = layer.Value, true, layer.Name
		} else if !s.Secret {
			c.New = &value
		}
		p.Changes = append(p.Changes, c)
	}
	if e.Kind == sdk.TopicEntity && p.Unpreviewed() && r.site.router.Has(explainRoute) {
		p.Cleanup = previewCleanup(r, e.Name, edit)
	}
	return p
}

// inherited returns the layer that is in force once a key is taken off the entity.
func inherited(s client.Setting) client.Layer {
	layers := s.Layers
	if i := slices.IndexFunc(layers, func(l client.Layer) bool { return l.Name == s.Name }); s.Own && i >= 0 {
		layers = slices.Delete(slices.Clone(layers), i, i+1)
	}
	if len(layers) == 0 {
		return client.Layer{}
	}
	return layers[0]
}

type saved struct {
	Entity   sdk.Entity `json:"entity"`
	Warnings []string   `json:"warnings,omitempty"`
}

func saveEdit(r *request, edit client.Edit) (saved, error) {
	e, err := r.entity()
	if err != nil {
		return saved{}, err
	}
	if len(edit.Set)+len(edit.Unset) == 0 {
		return saved{}, client.Invalid("Nothing is to be changed: give set, unset or both.")
	}
	warnings, err := r.kafka.Alter(r.Context(), e, edit, false)
	return saved{e, warnings}, err
}
