package volume

import (
	"errors"
	"fmt"
)

// ErrNoPlugin means that no plugin of a Set serves the volume.
var ErrNoPlugin = errors.New("no volume plugin serves it")

// Set is the plugins that one controller chooses from.
type Set []Plugin

// For returns the one plugin that supports the volume.
func (s Set) For(spec Spec) (Plugin, error) {
	return s.only(spec.Name(), func(p Plugin) bool { return p.Supports(spec) })
}

// Owner returns the one Attacher that the ID belongs to.
func (s Set) Owner(id ID) (Attacher, error) {
	plugin, err := s.only(string(id), func(p Plugin) bool {
		attacher, ok := p.(Attacher)
		return ok && attacher.Owns(id)
	})
	attacher, _ := plugin.(Attacher)
	return attacher, err
}

func (s Set) only(volume string, claims func(Plugin) bool) (found Plugin, _ error) {
	for _, plugin := range s {
		if !claims(plugin) {
			continue
		}
		if found != nil {
			return nil, fmt.Errorf("volume %s: plugins %s and %s both claim it; run only one of them", volume, found.Name(), plugin.Name())
		}
		found = plugin
	}
	if found == nil {
		return nil, fmt.Errorf("volume %s: %w", volume, ErrNoPlugin)
	}
	return found, nil
}
