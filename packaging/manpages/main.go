// Command manpages writes midplanectl's man pages, for the packages.
package main

import (
	"log"
	"os"

	"github.com/midplane-net/midplane/ctl"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 {
		log.Fatal("usage: manpages DIRECTORY VERSION")
	}
	if err := ctl.WriteManPages(os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}
