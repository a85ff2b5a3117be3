// Prints what Go's net.Interfaces says.
package main

import (
	"fmt"
	"log"
	"net"
)

func main() {
	all, err := net.Interfaces()
	if err != nil {
		log.Fatal(err)
	}
	for _, one := range all {
		addresses, err := one.Addrs()
		fmt.Println(one.Index, one.Name, one.MTU, one.HardwareAddr, one.Flags, err)
		for _, address := range addresses {
			fmt.Println(address)
		}
	}
}
