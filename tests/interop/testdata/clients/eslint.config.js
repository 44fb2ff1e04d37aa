import js from "@eslint/js";

export default [
  js.configs.recommended,
  { languageOptions: { globals: { console: "readonly", process: "readonly" } } },
  // The Makefile lints the console's script with this file too. tsc checks its names against the browser's.
  { files: ["**/console.js"], languageOptions: { sourceType: "script" }, rules: { "no-undef": "off" } },
];
