package command

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestReferenceOfCommands(t *testing.T) {
	root := new(app).rootCommand("")
	commands := slices.DeleteFunc(shown(root), (*cobra.Command).HasSubCommands)
	uses := map[[2]string]int{}
	for _, cmd := range commands {
		for _, f := range flagsOf(cmd.LocalFlags()) {
			uses[f]++
		}
	}
	row := func(f [2]string) string {
		return fmt.Sprintf("| `%s` | %s |\n", f[0], strings.ReplaceAll(f[1], "|", `\|`))
	}
	const head = "\n| Flag | Meaning |\n|---|---|\n"
	var everywhere, shared, page string
	for _, f := range flagsOf(root.PersistentFlags()) {
		everywhere += row(f)
	}
	for _, cmd := range commands {
		var rows, also string
		for _, f := range flagsOf(cmd.LocalFlags()) {
			name := regexp.MustCompile(`--\S+`).FindString(f[0])
			// A name has one row among the shared flags.
			if has := strings.Contains(shared, row(f)); has || (uses[f] > 1 && !strings.Contains(shared, name+" ") && !strings.Contains(shared, name+"`")) {
				if !has {
					shared += row(f)
				}
				also += " `" + name + "`"
			} else {
				rows += row(f)
			}
		}
		page += fmt.Sprintf("\n## %s%s\n\n%s.", cmd.CommandPath()[len("sealhost "):], strings.TrimPrefix(cmd.Use, cmd.Name()), cmd.Short)
		if also != "" {
			page += " Takes" + also + "."
		}
		if page += "\n"; rows != "" {
			page += head + rows
		}
	}
	testkit.Reference(t, "commands.md", "# Commands\n\nEach has a man page and `--help`. They exit with 0 for success, 1 if the "+
		"evidence or the policy failed, 2 for a wrong call or configuration, and 3 if they could not finish. All take these:\n"+
		head+everywhere+"\nSeveral take these:\n"+head+shared+page)
}
