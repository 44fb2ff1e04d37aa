// Package sealed keeps other Go modules from implementing an interface or calling a method, so that both may change.
package sealed

// Interface is embedded in an interface that may gain methods. A fake embeds that interface in turn.
type Interface interface{ sealed() }

// Mark is embedded in the implementations of such an interface. As a parameter, it keeps outside callers away.
type Mark struct{ _ struct{} }

func (Mark) sealed() {}
