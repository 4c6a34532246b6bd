package manager

import "testing"

func TestServersOutsideTheSupportedVersionsAreRecognised(t *testing.T) {
	for served, want := range map[string]struct{ old, recent bool }{
		"v1.30.3": {old: true}, "v1.31.0": {}, "v1.34.3-eks-1": {}, "v1.37.9": {}, "v1.38.0": {recent: true}, "": {},
	} {
		if old, recent := olderThanSupported(served), newerThanOurAPI(served); old != want.old || recent != want.recent {
			t.Errorf("%q: too old %v, too new %v; want %+v", served, old, recent, want)
		}
	}
}
