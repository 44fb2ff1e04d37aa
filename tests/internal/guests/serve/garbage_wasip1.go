package main

func serveGarbage(string) {
	panic("the SDK has the exports, so a module that answers garbage is made by hand")
}
