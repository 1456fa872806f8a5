# Usage: check_exports.sh NM LIBRARY HEADER. The library must export the header's functions alone.
set -eu
"$1" --dynamic --defined-only "$2" | awk '$2 != "A" { sub(/@.*/, "", $3); print $3 }' | sort > exported
grep -oE '^[a-z].* halmoe_[a-z0-9_]+\(' "$3" | grep -oE 'halmoe_[a-z0-9_]+\($' | tr -d '(' | sort > declared
test -s declared
diff declared exported
