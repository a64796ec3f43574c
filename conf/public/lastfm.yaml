# Play counts of artists, split at random. docs/reference/quality.md credits the data.
source: {path: "${RECSYS_SPARK_DATASETS}/lastfm/user_artists.dat", user: userID, item: artistID}
ratings: {weights: {weight: 1}}
output: {path: out/lastfm}
