package scenario

import "k8s.io/apimachinery/pkg/util/version"

// ServerIsAtLeast tells whether the API server has this version, such as "1.34", or a later one.
func (s *Scenario) ServerIsAtLeast(least string) bool {
	s.T.Helper()
	info, err := s.Clientset.Discovery().ServerVersion()
	s.Must(err)
	return version.MustParseGeneric(info.GitVersion).AtLeast(version.MustParseGeneric(least))
}

// NeedsServer skips the scenario on an older server, and says what that one lacks.
func (s *Scenario) NeedsServer(least, lacking string) {
	s.T.Helper()
	if !s.ServerIsAtLeast(least) {
		s.T.Skipf("a server before %s lacks %s", least, lacking)
	}
}
