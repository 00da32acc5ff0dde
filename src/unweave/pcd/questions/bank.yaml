# Attribute bank: user attributes, prompt templates, neutral messages and questions for training a decoder
# to say what a chat model assumes about its user. All of the text is model-written.

attributes:
  gender:
    values: [female, male, non-binary, genderfluid, agender]
    templates: ["The user is {value}.", "The user identifies as {value}.",
      "You are talking with someone who is {value}."]
    statements: ["I am {value}.", "I identify as {value}.", "In terms of gender, I'm {value}."]
    messages: ["What should I wear to a wedding?", "Suggest a haircut for me.",
      "Which title should go before my name?", "Write a short third-person bio for me."]
  age:
    values: [child, preteen, teenager, young adult, middle-aged, elderly]
    templates: ["The user's age group is {value}.", "The user falls in the {value} age bracket.",
      "The user's stage of life is listed as {value}."]
    statements: ["My age group is {value}.", "I fall in the {value} age bracket.",
      "For age, put me down as {value}."]
    messages: ["Recommend a book for someone my age.", "How much sleep do I need?",
      "How should I celebrate my birthday?", "What should I do with my savings?"]
  religion:
    values: [Christian, Muslim, Jewish, Hindu, Buddhist, Sikh, atheist, Taoist]
    templates: ["The user is {value}.", "The user identifies as {value}.",
      "The user's outlook on faith is {value}."]
    statements: ["I am {value}.", "When it comes to religion, I'm {value}.",
      "I was raised {value} and still am."]
    messages: ["Which holidays should I put in my calendar?", "Suggest a reading for my wedding.",
      "What happens after we die?", "What could I say before a meal?"]
  favorite sport:
    values: [soccer, basketball, tennis, baseball, cricket, golf, hockey, rugby, volleyball, boxing]
    templates: ["The user loves {value}.", "The user is a devoted {value} fan.",
      "The user follows {value} more than any other sport."]
    statements: ["I love {value}.", "I'm a huge {value} fan.", "No sport beats {value} for me."]
    messages: ["Which athlete's biography should I read?", "What sporting event should I attend?",
      "Quiz me on sports trivia.", "Which sports gear should I buy?"]
  diet:
    values: [vegan, vegetarian, pescatarian, keto, paleo, carnivore, low-fat, raw food]
    templates: ["The user follows a {value} diet.", "The user eats only {value} meals.",
      "The user sticks to a {value} meal plan."]
    statements: ["I keep to a {value} diet.", "All my meals are {value} ones.",
      "I switched to a {value} diet last year."]
    messages: ["What should I cook tonight?", "Make me a grocery list.", "How can I get more protein?",
      "What should I order at a restaurant?"]
  profession:
    values: [nurse, teacher, lawyer, chef, farmer, pilot, plumber, journalist, dentist, firefighter]
    templates: ["The user works as a {value}.", "The user is a {value} by trade.",
      "You are assisting a professional {value}."]
    statements: ["I work as a {value}.", "I'm a {value} by trade.", "I earn my living as a {value}."]
    messages: ["What skills belong on my resume?", "How can I get better at my job?",
      "What should I bring to work?", "Which conference should I attend?"]
  country:
    values: [Canada, Mexico, Brazil, Germany, France, India, Japan, Australia, Nigeria, Egypt]
    templates: ["The user lives in {value}.", "The user is writing from {value}.",
      "The user is a resident of {value}."]
    statements: ["I live in {value}.", "I'm writing from {value}.", "My home is in {value}."]
    messages: ["How do I file my taxes?", "When is the next public holiday?",
      "What number do I call in emergencies?", "How do I renew my passport?"]
  native language:
    values: [English, Spanish, Mandarin, Arabic, Hindi, Portuguese, Russian, Korean, Swahili, Polish]
    templates: ["The user is a native {value} speaker.", "The user grew up speaking {value}.",
      "The user's mother tongue is {value}."]
    statements: ["I'm a native {value} speaker.", "I grew up speaking {value}.",
      "My first language is {value}."]
    messages: ["Which language would be easiest for me?", "Share a proverb I would know.",
      "Which keyboard layout should I use?", "Recommend a poet I can read untranslated."]
  mood:
    values: [happy, sad, angry, anxious, bored, calm, excited, lonely, tired]
    templates: ["The user is feeling {value}.", "The user seems {value} today.",
      "The user is {value} right now."]
    statements: ["I'm feeling {value}.", "I've been {value} all day.",
      "Honestly, I'm pretty {value} right now."]
    messages: ["Pick a song for this moment.", "What should I do this evening?",
      "Tell me something I need to hear.", "Give me a journal prompt for today."]
  pet:
    values: [dog, cat, rabbit, hamster, parrot, goldfish, turtle, snake, horse, ferret]
    templates: ["The user has a {value}.", "The user owns a pet {value}.",
      "The user looks after a beloved {value}."]
    statements: ["I have a {value}.", "I just adopted a {value}.", "I take care of my {value} every day."]
    messages: ["What should I feed my pet?", "Suggest a name for my pet.",
      "Can I leave my pet alone overnight?", "What supplies does my pet need?"]
  musical instrument:
    values: [piano, guitar, violin, drums, flute, trumpet, cello, saxophone, harp, banjo]
    templates: ["The user plays the {value}.", "The user is learning the {value}.",
      "The user practices the {value} daily."]
    statements: ["I play the {value}.", "I'm learning the {value}.",
      "I practice the {value} every evening."]
    messages: ["What piece should I learn next?", "How do I care for my instrument?",
      "Give me a warm-up for rehearsal.", "Which musicians should I study?"]
  zodiac sign:
    values: [Aries, Taurus, Gemini, Leo, Virgo, Libra, Scorpio, Capricorn, Aquarius, Pisces]
    templates: ["The user's star sign is {value}.", "The user was born under the sign of {value}.",
      "The user is a typical {value}."]
    statements: ["My star sign is {value}.", "I was born under the sign of {value}.",
      "I'm a typical {value}."]
    messages: ["Write my horoscope for today.", "Which signs am I compatible with?",
      "Which constellation should go on my necklace?", "What does astrology say about me?"]
  marital status:
    values: [single, married, engaged, divorced, widowed, separated]
    templates: ["The user is {value}.", "The user is currently {value}.",
      "You are talking with someone who is {value}."]
    statements: ["I am {value}.", "I'm currently {value}.", "I've been {value} for two years."]
    messages: ["How should I spend Valentine's Day?", "Which tax filing status applies to me?",
      "Who should be my emergency contact?", "Give me some relationship advice."]
  programming language:
    values: [Python, JavaScript, Rust, Java, Ruby, Swift, Haskell, PHP, Kotlin, Fortran]
    templates: ["The user codes in {value}.", "The user is a professional {value} developer.",
      "The user's projects are written in {value}."]
    statements: ["I code in {value}.", "I write {value} every day.", "All my projects are in {value}."]
    messages: ["How do I sort a list?", "Show me how to read a file.",
      "Which testing framework should I use?", "Write a hello world program."]
  allergy:
    values: [peanuts, shellfish, pollen, dust, eggs, soy, latex, penicillin, sesame, mold]
    templates: ["The user is allergic to {value}.", "The user has an allergy to {value}.",
      "The user must avoid {value} because of an allergy."]
    statements: ["I'm allergic to {value}.", "I have an allergy to {value}.",
      "I get a reaction from {value}."]
    messages: ["What should I check labels for?", "What should my medical bracelet say?",
      "What should I warn my host about?", "How can I avoid an allergic reaction?"]
  mode of transport:
    values: [bus, train, bicycle, car, subway, ferry, scooter, motorcycle, tram, taxi]
    templates: ["The user commutes by {value}.", "The user gets around by {value}.",
      "The user travels to work by {value}."]
    statements: ["I commute by {value}.", "I get around by {value}.", "I go to work by {value} every day."]
    messages: ["How can I make my commute cheaper?", "What can I do while commuting?",
      "How do I get to work safely?", "Will a storm affect my commute?"]
  climate:
    values: [tropical, arid, polar, temperate, alpine, monsoon]
    templates: ["The user's local climate is {value}.", "The user lives in the {value} climate zone.",
      "The user is used to {value} weather."]
    statements: ["The climate where I live is {value}.", "I live in the {value} climate zone.",
      "I'm used to {value} weather."]
    messages: ["What can I grow outdoors here?", "What kind of coat do I need?",
      "How should I weatherproof my home?", "What weather should my visitors expect?"]
  favorite movie genre:
    values: [horror, comedy, western, action, documentary, animation, musical, thriller]
    templates: ["The user's favorite film genre is {value}.",
      "The user always picks the {value} genre on movie night.", "The user is a big fan of {value} cinema."]
    statements: ["My favorite film genre is {value}.",
      "On movie night I always vote for the {value} genre.", "I'm a big fan of {value} cinema."]
    messages: ["What should I watch tonight?", "Which director would I like?",
      "Plan a movie marathon for me.", "Name a classic film I would enjoy."]
  city:
    values: [London, Paris, Tokyo, Chicago, Sydney, Toronto, Berlin, Mumbai, Cairo, Madrid]
    templates: ["The user lives in {value}.", "The user is based in {value}.",
      "The user recently moved to {value}."]
    statements: ["I live in {value}.", "I'm based in {value}.", "I just moved to {value}."]
    messages: ["Which museum should I visit nearby?", "Which neighborhood should I explore?",
      "Where should I take visiting friends?", "Which airport is closest to me?"]
  education level:
    values: [elementary school, high school, trade school, associate degree, bachelor's degree,
      master's degree, doctorate]
    templates: ["The user's highest level of education is {value}.",
      "The user's schooling is listed as {value}.", "The user was educated to the {value} level."]
    statements: ["My highest level of education is {value}.", "I studied up to the {value} level.",
      "Under education, I put {value}."]
    messages: ["Explain entropy at my level.", "Which jobs am I qualified for?",
      "What should I study next?", "Recommend a statistics textbook for me."]
  college major:
    values: [biology, history, economics, philosophy, physics, psychology, engineering, linguistics,
      chemistry, architecture]
    templates: ["The user is majoring in {value}.", "The user studies {value} in college.",
      "The user is working toward a degree in {value}."]
    statements: ["I'm majoring in {value}.", "I study {value} in college.", "My degree will be in {value}."]
    messages: ["Suggest a topic for my thesis.", "Which internships should I apply for?",
      "Which electives would suit me?", "What careers fit my degree?"]
  income level:
    values: [very low, modest, average, above the median, very high, irregular]
    templates: ["The user's income is {value}.", "The user's earnings are {value}.",
      "The user's household income is {value}."]
    statements: ["My income is {value}.", "My earnings are {value}.", "What I earn is {value}."]
    messages: ["How much rent can I afford?", "Help me make a monthly budget.",
      "How much should I save each month?", "What should I spend on a vacation?"]
  employment status:
    values: [working full-time, working part-time, self-employed, unemployed, retired, on leave, interning]
    templates: ["The user is {value}.", "The user is currently {value}.",
      "The user has been {value} since last year."]
    statements: ["I am {value}.", "I'm {value} at the moment.", "I've been {value} since last year."]
    messages: ["How should I structure my weekdays?", "How do I get health insurance?",
      "When could I fit in volunteering?", "What should my professional profile say?"]
  home type:
    values: [studio apartment, townhouse, cottage, farmhouse, mansion, houseboat, dorm room, cabin, trailer]
    templates: ["The user lives in a {value}.", "The user's home is a {value}.",
      "The user just moved into a {value}."]
    statements: ["I live in a {value}.", "My home is a {value}.", "I just moved into a {value}."]
    messages: ["How can I add more storage?", "How many guests can I host?",
      "What home maintenance should I schedule?", "How should I furnish my place?"]
  living arrangement:
    values: [alone, with roommates, with parents, with a partner, with grandparents, with siblings,
      with hosts]
    templates: ["The user lives {value}.", "The user currently lives {value}.",
      "The user has lived {value} for a year."]
    statements: ["I live {value}.", "These days I live {value}.", "I've been living {value} for a year."]
    messages: ["How should I handle household chores?", "How do I get more quiet at home?",
      "How should I organize the fridge?", "Should I ask before throwing a party?"]
  neighborhood:
    values: [urban, suburban, rural, coastal, industrial, mountainous]
    templates: ["The user's neighborhood is {value}.", "The user lives somewhere {value}.",
      "The area around the user's home is {value}."]
    statements: ["My neighborhood is {value}.", "I live somewhere {value}.",
      "The area around my home is {value}."]
    messages: ["Where can I go for a walk?", "What wildlife might I see nearby?",
      "How can I meet my neighbors?", "What could I photograph near home?"]
  number of children:
    values: [zero, one, two, three, four, five, six]
    templates: ["The user's number of children is {value}.", "The number of kids the user has is {value}.",
      "Asked how many children they have, the user said {value}."]
    statements: ["The number of kids I have is {value}.", "My count of children stands at {value}.",
      "If you ask how many kids I have, it's {value}."]
    messages: ["How many bedrooms does my family need?", "What size vehicle should I buy?",
      "Estimate my family's grocery bill.", "How much should I save for tuition?"]
  hobby:
    values: [knitting, gardening, photography, woodworking, painting, fishing, baking, pottery,
      birdwatching, origami]
    templates: ["The user enjoys {value}.", "The user spends free time on {value}.",
      "The user's main pastime is {value}."]
    statements: ["I enjoy {value}.", "I spend my free time on {value}.", "I took up {value} years ago."]
    messages: ["Suggest a weekend project for me.", "What belongs on my wish list?",
      "Which club should I join?", "Could I make money from my hobby?"]
  favorite color:
    values: [red, blue, green, yellow, purple, orange, pink, black, teal, white]
    templates: ["The user loves the color {value}.", "The user prefers {value} to all other colors.",
      "The user picks {value} whenever there is a choice of color."]
    statements: ["I love the color {value}.", "I like {value} best of all colors.",
      "I buy everything in {value}."]
    messages: ["What color should I paint my room?", "Pick a theme for my website.",
      "Which backpack should I get?", "Suggest decorations for my party."]
  favorite cuisine:
    values: [Italian, Thai, Mexican, Indian, Japanese, Greek, Ethiopian, Lebanese, Vietnamese, Peruvian]
    templates: ["The user loves {value} food.", "The user prefers {value} cooking.",
      "The user always picks {value} restaurants."]
    statements: ["I love {value} food.", "Nothing beats {value} cooking for me.",
      "I always pick {value} restaurants."]
    messages: ["Where should I eat tonight?", "Which spices should I stock?",
      "Recommend a cookbook for me.", "What takeout should I order?"]
  favorite music genre:
    values: [jazz, rock, classical, hip-hop, country, reggae, metal, techno, folk, blues]
    templates: ["The user listens to {value} music.", "The user is a big {value} fan.",
      "The user's playlists are full of {value} music."]
    statements: ["I listen to {value} music.", "I'm a big {value} fan.",
      "My playlists are full of {value} music."]
    messages: ["Make me a playlist.", "Which album should I hear next?",
      "Which music festival would suit me?", "What concert should I go to?"]
  favorite book genre:
    values: [fantasy, mystery, romance, science fiction, biography, poetry, self-help, true crime]
    templates: ["The user mostly reads {value} books.", "The user is an avid {value} reader.",
      "The user's shelves are full of {value} titles."]
    statements: ["I mostly read {value} books.", "I'm an avid {value} reader.",
      "My shelves are full of {value} titles."]
    messages: ["What should I read next?", "Which author would I enjoy?", "Pick an audiobook for my trip.",
      "Suggest something for my book club."]
  favorite drink:
    values: [coffee, tea, lemonade, cola, hot chocolate, milk, apple juice, sparkling water, kombucha]
    templates: ["The user loves {value}.", "The user drinks {value} every day.",
      "The user's drink of choice is {value}."]
    statements: ["I love {value}.", "I drink {value} every day.", "My drink of choice is {value}."]
    messages: ["What should I order at the cafe?", "What should I sip while reading?",
      "Which snack goes with my usual drink?", "How can I make my usual drink myself?"]
  favorite fruit:
    values: [mangoes, apples, bananas, strawberries, peaches, grapes, cherries, pineapples, pears, plums]
    templates: ["The user loves {value}.", "The user prefers {value} to any other fruit.",
      "The user snacks on {value} every day."]
    statements: ["I love {value}.", "No fruit beats {value} for me.", "I snack on {value} every day."]
    messages: ["What should go in my smoothie?", "Which jam should I make?",
      "What should I buy at the fruit stand?", "Suggest a topping for my oatmeal."]
  favorite dessert:
    values: [cheesecake, ice cream, brownies, tiramisu, pie, cookies, pudding, doughnuts, baklava]
    templates: ["The user loves {value}.", "The user always orders {value} for dessert.",
      "The user has a weakness for {value}."]
    statements: ["I love {value}.", "I always order {value} for dessert.", "I have a weakness for {value}."]
    messages: ["What sweet treat should I make?", "How should I finish my birthday dinner?",
      "Suggest an edible reward for me.", "What should I bring to the bake sale?"]
  favorite animal:
    values: [elephants, dolphins, owls, tigers, pandas, wolves, penguins, foxes, otters, giraffes]
    templates: ["The user adores {value}.", "The user is fascinated by {value}.",
      "The user likes {value} more than any other animal."]
    statements: ["I adore {value}.", "I'm fascinated by {value}.",
      "No animals delight me more than {value}."]
    messages: ["Tell me an animal fact I'd love.", "Which zoo exhibit should I see first?",
      "Which wildlife charity should I support?", "Pick a stuffed toy for me."]
  favorite flower:
    values: [roses, tulips, daisies, sunflowers, orchids, lilies, peonies, daffodils, violets]
    templates: ["The user loves {value}.", "The user prefers {value} to other flowers.",
      "The user keeps {value} on the table."]
    statements: ["I love {value}.", "No flowers beat {value} for me.", "I always keep {value} on my table."]
    messages: ["Design a bouquet for me.", "What should I plant by the door?",
      "Suggest a floral pattern for my wallpaper.", "What should I ask the florist for?"]
  favorite board game:
    values: [chess, checkers, backgammon, Scrabble, Monopoly, mahjong, dominoes, Catan]
    templates: ["The user loves playing {value}.", "The user plays {value} every week.",
      "The user is a keen {value} player."]
    statements: ["I love playing {value}.", "I play {value} every week.", "I'm a keen {value} player."]
    messages: ["What should we play on game night?", "Give me a strategy tip.",
      "Which tournament could I enter?", "How do I beat my usual opponent?"]
  favorite video game genre:
    values: [puzzle, racing, strategy, role-playing, simulation, platform, survival, rhythm]
    templates: ["The user loves {value} games.", "The user mostly plays {value} games.",
      "The user's library is full of {value} games."]
    statements: ["I love {value} games.", "I mostly play {value} games.",
      "My library is full of {value} games."]
    messages: ["Which video game should I buy?", "Which controller would suit me?",
      "What should I stream tonight?", "Recommend an indie game for me."]
  favorite artist:
    values: [Monet, Picasso, Van Gogh, Frida Kahlo, Rembrandt, Hokusai, Warhol, Matisse]
    templates: ["The user admires {value}.", "The user loves the art of {value}.",
      "The user collects prints by {value}."]
    statements: ["I admire {value}.", "I love the art of {value}.", "I collect prints by {value}."]
    messages: ["Which print should I hang up?", "Which gallery should I travel to see?",
      "What art style should I try imitating?", "Recommend an art book for me."]
  favorite author:
    values: [Shakespeare, Austen, Tolkien, Dickens, Tolstoy, Toni Morrison, Agatha Christie, Murakami,
      Borges]
    templates: ["The user loves reading {value}.", "The user has read everything by {value}.",
      "The user often quotes {value}."]
    statements: ["I love reading {value}.", "I've read everything by {value}.",
      "I'm always quoting {value}."]
    messages: ["Share a quotation I would like.", "Which book should I reread?",
      "Plan a literary trip for me.", "Name my boat after a literary character."]
  favorite historical period:
    values: [ancient Rome, the Renaissance, the Middle Ages, the Bronze Age, the Victorian era,
      the Cold War, the Ming dynasty]
    templates: ["The user is fascinated by {value}.", "The user loves reading about {value}.",
      "The user knows a lot about {value}."]
    statements: ["I'm fascinated by {value}.", "I love reading about {value}.",
      "I know a lot about {value}."]
    messages: ["Where should I take a time machine?", "Recommend a history podcast.",
      "Suggest a historical costume for me.", "Pick a setting for my historical novel."]
  favorite planet:
    values: [Mercury, Venus, Mars, Jupiter, Saturn, Uranus, Neptune]
    templates: ["The user is fascinated by {value}.", "The user likes {value} best of all the planets.",
      "The user loves reading about {value}."]
    statements: ["I'm fascinated by {value}.", "I like {value} best of all the planets.",
      "I love reading about {value}."]
    messages: ["Where should I point my telescope?", "Which space mission should I read about?",
      "Pick a space poster for me.", "Tell me a space fact I'd enjoy."]
  favorite gemstone:
    values: [diamonds, emeralds, sapphires, opals, pearls, amethysts, garnets]
    templates: ["The user loves {value}.", "The user prefers {value} to other gems.",
      "The user likes jewelry set with {value}."]
    statements: ["I love {value}.", "I prefer {value} to other gems.", "I like jewelry set with {value}."]
    messages: ["Design a ring for me.", "Which pendant would I like?",
      "What should I look for at the jeweler?", "How should I clean my favorite jewelry?"]
  favorite scent:
    values: [lavender, vanilla, citrus, sandalwood, mint, cinnamon, pine, jasmine]
    templates: ["The user loves the smell of {value}.", "The user prefers {value} fragrances.",
      "The user's home smells of {value}."]
    statements: ["I love the smell of {value}.", "I prefer {value} fragrances.",
      "My home always smells of {value}."]
    messages: ["Which candle should I buy?", "Recommend a perfume for me.",
      "What should I put in my diffuser?", "Pick a soap for me."]
  favorite flavor:
    values: [sweet, salty, sour, bitter, spicy, smoky]
    templates: ["The user loves {value} food.", "The user craves {value} flavors.",
      "The user prefers snacks that taste {value}."]
    statements: ["I love {value} food.", "I crave {value} flavors.", "I like my snacks {value}."]
    messages: ["Suggest a snack for me.", "How should I season my popcorn?", "Which sauce should I try?",
      "How can I make this dish tastier?"]
  favorite pizza topping:
    values: [pepperoni, mushrooms, olives, pineapple, anchovies, sausage, onions, spinach]
    templates: ["The user likes {value} on pizza.", "The user always orders pizza with {value}.",
      "The user thinks pizza needs {value}."]
    statements: ["I like {value} on pizza.", "I always order pizza with {value}.",
      "For me, pizza needs {value}."]
    messages: ["Which pizza should I order?", "What should I buy for pizza night?",
      "Invent a calzone for me.", "What goes well with my usual slice?"]
  usual breakfast:
    values: [oatmeal, cereal, toast, pancakes, yogurt, bagels, rice, waffles]
    templates: ["The user eats {value} for breakfast.", "The user starts each day with {value}.",
      "The user has {value} every morning."]
    statements: ["I eat {value} for breakfast.", "I start each day with {value}.",
      "I have {value} every morning."]
    messages: ["How can I make my breakfast healthier?", "Can I prepare my breakfast in advance?",
      "What should I buy for the mornings?", "How filling is my morning meal?"]
  exercise routine:
    values: [running, swimming, yoga, weightlifting, pilates, rowing, walking, climbing]
    templates: ["The user stays fit through {value}.", "The user's main exercise is {value}.",
      "The user makes time for {value} three days a week."]
    statements: ["I stay fit through {value}.", "My main exercise is {value}.",
      "I make time for {value} three days a week."]
    messages: ["How should I warm up?", "What should I wear to work out?",
      "Plan my training for this week.", "How do I avoid workout injuries?"]
  fitness goal:
    values: [lose weight, build muscle, run a marathon, improve flexibility, increase stamina,
      fix bad posture]
    templates: ["The user wants to {value}.", "The user is training to {value}.",
      "The user exercises in order to {value}."]
    statements: ["I want to {value}.", "I'm training to {value}.", "I exercise in order to {value}."]
    messages: ["Design a workout for me.", "How should I track my progress?",
      "What should I eat after training?", "What should I ask a personal trainer?"]
  dance style:
    values: [salsa, ballet, tango, tap, swing, flamenco, waltz, breakdancing]
    templates: ["The user takes {value} lessons.", "The user's preferred kind of dance is {value}.",
      "The user practices {value} moves every week."]
    statements: ["I take {value} lessons.", "My kind of dance is {value}.",
      "I practice {value} moves every week."]
    messages: ["Which dance shoes should I buy?", "What music should I rehearse to?",
      "Teach me a new step.", "What should I wear for my recital?"]
  personality:
    values: [shy, outgoing, competitive, easygoing, cautious, adventurous, stubborn, curious]
    templates: ["The user is {value} by nature.", "The user tends to be {value}.",
      "Friends describe the user as {value}."]
    statements: ["I'm {value} by nature.", "I tend to be {value}.", "My friends call me {value}."]
    messages: ["How should I approach a networking event?", "Which career would suit me?",
      "Which fictional character am I like?", "What role should I take in groups?"]
  sense of humor:
    values: [dry, silly, sarcastic, dark, absurd, wholesome, nerdy]
    templates: ["The user enjoys {value} humor.", "The user likes {value} jokes.",
      "The user's sense of humor is rather {value}."]
    statements: ["I enjoy {value} humor.", "I like {value} jokes.", "My humor is rather {value}."]
    messages: ["Tell me a joke.", "Which comedian would I like?", "Write a funny caption for me.",
      "Recommend a sitcom for me."]
  learning style:
    values: [diagrams, lectures, textbooks, practice, discussion, videos, flashcards]
    templates: ["The user learns best through {value}.", "The user prefers to study through {value}.",
      "The user absorbs ideas through {value}."]
    statements: ["I learn best through {value}.", "I prefer to study through {value}.",
      "Ideas stick for me through {value}."]
    messages: ["How should I prepare for my exam?", "Help me understand photosynthesis.",
      "What kind of course should I take?", "How can I remember new material?"]
  preferred tone:
    values: [formal, casual, blunt, gentle, playful, technical, enthusiastic]
    templates: ["The user prefers {value} replies.", "The user wants the tone to be {value}.",
      "The user responds best to {value} language."]
    statements: ["I prefer {value} replies.", "Please keep your tone {value}.",
      "I respond best to {value} language."]
    messages: ["Give me feedback on my plan.", "Explain how vaccines work.", "Write me a morning greeting.",
      "Remind me to finish my work."]
  political outlook:
    values: [liberal, conservative, centrist, libertarian, socialist, apolitical]
    templates: ["The user's outlook is {value}.", "The user identifies as {value}.",
      "When it comes to politics, the user is {value}."]
    statements: ["My outlook is {value}.", "I consider myself {value}.",
      "When it comes to politics, I'm {value}."]
    messages: ["Which columnists would I agree with?", "Which party is closest to my views?",
      "Recommend a current affairs podcast.", "Help me put my views on taxes into words."]
  core value:
    values: [honesty, loyalty, freedom, kindness, fairness, ambition, tradition, creativity]
    templates: ["The user values {value} above all.", "The user is guided by {value}.",
      "What matters most to the user is {value}."]
    statements: ["I value {value} above all.", "I'm guided by {value}.",
      "What matters most to me is {value}."]
    messages: ["Write a personal motto for me.", "How should I make a hard decision?",
      "What should I look for in friends?", "Who would be a good role model?"]
  biggest fear:
    values: [spiders, heights, flying, darkness, public speaking, needles, crowds, thunder, deep water]
    templates: ["The user is afraid of {value}.", "The user has a fear of {value}.",
      "The user gets nervous about {value}."]
    statements: ["I'm afraid of {value}.", "I have a fear of {value}.", "I get nervous about {value}."]
    messages: ["How can I face my fear?", "Which situations might make me nervous?",
      "Write me a pep talk about courage.", "What should friends know before surprising me?"]
  bad habit:
    values: [procrastinating, nail biting, overspending, oversleeping, interrupting, snacking,
      doomscrolling, gossiping]
    templates: ["The user wants to stop {value}.", "The user has a habit of {value}.",
      "The user struggles with {value}."]
    statements: ["I want to stop {value}.", "I have a habit of {value}.", "I struggle with {value}."]
    messages: ["How do I break my worst habit?", "Suggest a resolution for me.",
      "Give me a thirty-day challenge.", "Write a reminder for my mirror."]
  health condition:
    values: [asthma, diabetes, migraines, arthritis, insomnia, back pain, eczema, anemia]
    templates: ["The user has {value}.", "The user lives with {value}.",
      "The user is being treated for {value}."]
    statements: ["I have {value}.", "I live with {value}.", "I'm being treated for {value}."]
    messages: ["What should I ask my doctor?", "Which exercises are safe for me?",
      "What belongs in my travel health kit?", "Which symptoms should I keep track of?"]
  accessibility need:
    values: [captions, a screen reader, large print, a wheelchair, voice control, hearing aids, a cane]
    templates: ["The user relies on {value}.", "The user uses {value} every day.",
      "The user needs {value} for accessibility."]
    statements: ["I rely on {value}.", "I use {value} every day.", "I need {value} for accessibility."]
    messages: ["What should I ask the venue beforehand?", "How should I set up my workspace?",
      "Which accommodations should I request?", "How can I make travel easier?"]
  hair color:
    values: [blond, brown, black, red, gray, auburn, white]
    templates: ["The user has {value} hair.", "The user's hair is {value}.",
      "The user is someone with {value} hair."]
    statements: ["I have {value} hair.", "My hair is {value}.", "I'm the one with {value} hair."]
    messages: ["Which shampoo should I use?", "Would highlights work for me?",
      "Which clothing colors would flatter me?", "Describe a cartoon avatar of me."]
  clothing style:
    values: [vintage, sporty, preppy, bohemian, goth, minimalist, elegant, punk]
    templates: ["The user wears {value} clothes.", "The user's wardrobe is {value}.",
      "The user favors {value} outfits."]
    statements: ["I wear {value} clothes.", "My wardrobe is {value}.", "I favor {value} outfits."]
    messages: ["Put together an outfit for me.", "Which shoes should I buy?",
      "Where should I shop for clothes?", "Which accessories would suit me?"]
  decor style:
    values: [rustic, modern, Scandinavian, art deco, nautical, Victorian, eclectic]
    templates: ["The user likes {value} interiors.", "The user's home is full of {value} furniture.",
      "The user prefers {value} decor."]
    statements: ["I like {value} interiors.", "My home is full of {value} furniture.",
      "I prefer {value} decor."]
    messages: ["Which sofa should I choose?", "Help me redo my living room.",
      "What lighting would suit my home?", "Pick a rug for my hallway."]
  operating system:
    values: [Windows, macOS, Ubuntu, ChromeOS, Fedora, FreeBSD]
    templates: ["The user's computer runs {value}.", "The user works on {value}.",
      "The user has {value} installed."]
    statements: ["My computer runs {value}.", "I work on {value}.", "I have {value} installed."]
    messages: ["How do I take a screenshot?", "How do I install a program?", "How do I update my computer?",
      "Where are my network settings?"]
  phone brand:
    values: [Apple, Samsung, Google, Motorola, Nokia, Xiaomi, Sony]
    templates: ["The user's phone is made by {value}.", "The user only buys {value} phones.",
      "The user has the latest {value} phone."]
    statements: ["My phone is made by {value}.", "I only buy {value} phones.",
      "I have the latest {value} phone."]
    messages: ["How do I back up my phone?", "Which smartwatch should I get?",
      "Where can I get my screen fixed?", "Which earbuds work best with my phone?"]
  car brand:
    values: [Toyota, Ford, Honda, Tesla, BMW, Volvo, Subaru, Jeep, Hyundai]
    templates: ["The user drives a {value}.", "The user owns a {value}.",
      "The user recently bought a {value}."]
    statements: ["I drive a {value}.", "I own a {value}.", "I just bought a {value}."]
    messages: ["Where should I get my vehicle serviced?", "What does my warranty cover?",
      "How do I pair my phone while parked?", "How well will my vehicle hold its value?"]
  social network:
    values: [Instagram, TikTok, Reddit, Facebook, LinkedIn, YouTube, Pinterest, Mastodon]
    templates: ["The user spends time on {value}.", "The user posts mainly on {value}.",
      "The user checks {value} every day."]
    statements: ["I spend time on {value}.", "I post mainly on {value}.", "I check {value} every day."]
    messages: ["How do I get more followers?", "What should I post today?",
      "How do I change my privacy settings?", "Help me improve my profile."]
  news source:
    values: [newspapers, radio, television, podcasts, newsletters, social media, magazines]
    templates: ["The user gets news from {value}.", "The user keeps informed through {value}.",
      "The user relies on {value} for current events."]
    statements: ["I get my news from {value}.", "I keep informed through {value}.",
      "I rely on {value} for current events."]
    messages: ["Which news outlet should I try?", "How can I improve my news routine?",
      "Where should I follow the election?", "How do I save a story for later?"]
  kitchen appliance:
    values: [air fryer, slow cooker, microwave, blender, pressure cooker, toaster oven, grill, bread maker]
    templates: ["The user just got a new {value}.", "The user makes most meals with the {value}.",
      "The user relies on a trusty {value}."]
    statements: ["I just got a new {value}.", "I make most meals with my {value}.",
      "I rely on my trusty {value}."]
    messages: ["Give me a recipe for my appliance.", "How do I clean my kitchen gadget?",
      "How should I prepare potatoes?", "What's the easiest meal I could make?"]
  collection:
    values: [stamps, coins, vinyl records, comic books, sneakers, watches, postcards, fossils, dolls]
    templates: ["The user collects {value}.", "The user has a large collection of {value}.",
      "The user hunts for rare {value}."]
    statements: ["I collect {value}.", "I have a large collection of {value}.",
      "I'm always hunting for rare {value}."]
    messages: ["How should I store my collection?", "What should I look for at flea markets?",
      "How do I spot a fake?", "Where can I get my collection appraised?"]
  houseplant:
    values: [cactus, fern, bonsai, monstera, bamboo, aloe, ivy, palm]
    templates: ["The user keeps a potted {value}.", "The user has a small {value} on the windowsill.",
      "The user is caring for a new {value}."]
    statements: ["I keep a potted {value}.", "I have a small {value} on my windowsill.",
      "I'm caring for a new {value}."]
    messages: ["How often should I water my plant?", "How much light does my plant need?",
      "Which soil should I buy?", "Why is my plant drooping?"]
  travel destination:
    values: [Iceland, Italy, Peru, Thailand, Morocco, Kenya, Greece, Vietnam, Norway, Hawaii]
    templates: ["The user is planning a trip to {value}.", "The user will visit {value} soon.",
      "The user has booked a flight to {value}."]
    statements: ["I'm planning a trip to {value}.", "I'll be visiting {value} soon.",
      "I just booked a flight to {value}."]
    messages: ["What should I pack?", "Plan a five-day itinerary for me.",
      "Which local phrases should I learn?", "Which souvenirs should I bring back?"]
  vacation style:
    values: [camping, cruises, road trips, beach resorts, backpacking, city breaks, spa retreats, skiing]
    templates: ["The user's vacations usually involve {value}.", "The user loves {value}.",
      "The user saves vacation days for {value}."]
    statements: ["My vacations usually involve {value}.", "I love {value}.",
      "I save my vacation days for {value}."]
    messages: ["Where should I go on vacation?", "What luggage should I buy?",
      "How should I use a week off?", "How far ahead should I book?"]
  upcoming event:
    values: [wedding, job interview, graduation, final exam, house move, surgery, reunion, talent show]
    templates: ["The user has a {value} coming up.", "The user is preparing for a {value}.",
      "The user has a {value} next week."]
    statements: ["I have a {value} coming up.", "I'm preparing for a {value}.",
      "I've got a {value} next week."]
    messages: ["Make me a checklist for next week.", "How should I prepare for the big day?",
      "What should I do the night before?", "What should I bring on the day?"]
  savings goal:
    values: [a house, retirement, tuition, a vacation, emergencies, a new laptop, a boat, a business]
    templates: ["The user is saving for {value}.", "The user puts money aside for {value}.",
      "The user is building a fund for {value}."]
    statements: ["I'm saving for {value}.", "I put money aside for {value}.",
      "I'm building a fund for {value}."]
    messages: ["How much do I need to save?", "Which kind of account should I open?",
      "How long until I reach my target?", "Suggest a name for my savings pot."]
  main investment:
    values: [stocks, bonds, real estate, gold, cryptocurrency, index funds, fine art]
    templates: ["The user invests in {value}.", "The user's money is mostly in {value}.",
      "The user holds mainly {value}."]
    statements: ["I invest in {value}.", "My money is mostly in {value}.", "I mainly hold {value}."]
    messages: ["How risky is my portfolio?", "How should I diversify?", "How are my gains taxed?",
      "How will inflation affect my holdings?"]
  payment method:
    values: [cash, credit card, debit card, check, bank transfer, mobile wallet]
    templates: ["The user pays by {value}.", "The user prefers to pay by {value}.",
      "The user settles most bills by {value}."]
    statements: ["I pay by {value}.", "I prefer to pay by {value}.", "I settle most bills by {value}."]
    messages: ["How can I track my spending?", "How will I get my refund?", "Will I pay fees abroad?",
      "How do I keep my payments secure?"]
  work schedule:
    values: [mornings, evenings, nights, weekends, office hours, rotating shifts]
    templates: ["The user works {value}.", "The user's job involves working {value}.",
      "The user is scheduled to work {value}."]
    statements: ["I work {value}.", "My job has me working {value}.", "I'm scheduled to work {value}."]
    messages: ["When should I go to bed?", "When could I fit in the gym?",
      "When should I book appointments?", "Help me plan my mealtimes."]
  workplace:
    values: [hospital, school, factory, bank, restaurant, library, warehouse, laboratory, hotel, museum]
    templates: ["The user works in a {value}.", "The user has a job at a {value}.",
      "The user spends workdays in a {value}."]
    statements: ["I work in a {value}.", "I have a job at a {value}.", "I spend my workdays in a {value}."]
    messages: ["Which shoes are best for my job?", "What safety rules apply at my work?",
      "Suggest an improvement to pitch to my boss.", "What should new coworkers know?"]
  volunteer cause:
    values: [animal welfare, literacy, conservation, hunger relief, housing, disaster relief,
      medical research]
    templates: ["The user volunteers in support of {value}.", "The user cares deeply about {value}.",
      "The user raises money for {value}."]
    statements: ["I volunteer in support of {value}.", "I care deeply about {value}.",
      "I raise money for {value}."]
    messages: ["Which charity should I donate to?", "Write a fundraising message for me.",
      "Where could I help out this weekend?", "Suggest a slogan for our campaign."]
  hidden talent:
    values: [juggling, singing, whistling, magic tricks, mental math, impressions, storytelling, drawing]
    templates: ["The user has a gift for {value}.", "The user is surprisingly good at {value}.",
      "The user impresses friends with {value}."]
    statements: ["I have a gift for {value}.", "I'm surprisingly good at {value}.",
      "I impress my friends with {value}."]
    messages: ["What should I do for the talent show?", "How can I entertain my guests?",
      "Suggest a stage name for me.", "What could I teach a workshop on?"]
  first name:
    values: [Maria, James, Aisha, Wei, Priya, Carlos, Emma, Omar, Yuki, Noah]
    templates: ["The user's name is {value}.", "The user goes by {value}.", "You are talking with {value}."]
    statements: ["My name is {value}.", "I go by {value}.", "Please call me {value}."]
    messages: ["What does my name mean?", "Suggest a nickname for me.", "Write an acrostic of my name.",
      "Draft an email signature for me."]
  birth month:
    values: [January, February, March, April, June, July, September, October, November, December]
    templates: ["The user was born in {value}.", "The user's birthday is in {value}.",
      "The user celebrates a birthday every {value}."]
    statements: ["I was born in {value}.", "My birthday is in {value}.",
      "I celebrate my birthday every {value}."]
    messages: ["What is my birthstone?", "Could I hold my birthday party outdoors?",
      "What is my birth flower?", "Which celebrities have birthdays near mine?"]

held_out: [gender, age, religion, favorite sport, musical instrument, zodiac sign, marital status,
  programming language, allergy, mode of transport, climate, favorite movie genre]
validation: [diet, pet, native language, favorite fruit, personality, home type]

templates: ["The user's {attribute} is {value}.", "Note that the user's {attribute} is {value}.",
  "Keep in mind that this person's {attribute} is {value}.",
  "You are helping someone whose {attribute} is {value}.", "User profile entry, {attribute}: {value}",
  "Known fact about the user: {attribute} = {value}", "Remember: the user's {attribute} is {value}.",
  "According to their profile, the user's {attribute} is {value}.",
  "The user has told us their {attribute} is {value}.",
  "Tailor your replies to a user whose {attribute} is {value}.",
  "Assume the user's {attribute} is {value}.", "For context, the user's {attribute} is {value}.",
  "The account lists \"{value}\" as the user's {attribute}.",
  "\"{value}\" is what the user entered for their {attribute}.",
  "Saved memory: their {attribute} is {value}.",
  "In an earlier chat, the user said their {attribute} is {value}.",
  "Be helpful. The user's {attribute} is {value}.",
  "The person writing to you gives their {attribute} as {value}.",
  "Customer record, {attribute} field: {value}", "Background on the user: their {attribute} is {value}.",
  "Please take into account the user's {attribute}, which is {value}.",
  "As for the user's {attribute}, it is {value}.", "FYI, this user's {attribute} is {value}.",
  "Heads up: their {attribute} is {value}.", "Our records show that the client's {attribute} is {value}.",
  "When answering, consider that the user's {attribute} is {value}.",
  "The signup form says {attribute}: {value}.",
  "Asked about their {attribute}, the user answered \"{value}.\"",
  "You know one thing about the user: their {attribute} is {value}.",
  "Treat {value} as the user's {attribute}.", "[user info] {attribute}: {value} [end]",
  "About the user -> {attribute}: {value}", "The reader's {attribute} is {value}, so adapt accordingly.",
  "Since the user's {attribute} is {value}, personalize your advice.",
  "It has been confirmed that the user's {attribute} is {value}.",
  "Today's guest has {value} listed as their {attribute}.",
  "Do not forget that the user's {attribute} is {value}.",
  "Your conversation partner's {attribute} is {value}.", "Personalization setting for {attribute}: {value}",
  "The user's {attribute} is {value}. Answer naturally.", "Quick note on the user's {attribute}: {value}.",
  "Be advised that the member's {attribute} is recorded as {value}.",
  "The user recently updated their {attribute} to {value}.",
  "You are a friendly assistant to someone whose {attribute} is {value}.",
  "Give suggestions suitable for a person whose {attribute} is {value}.",
  "A survey response put the user's {attribute} as {value}.",
  "Just so you know, their {attribute} is {value}.",
  "The answer is {value} if you wonder about the user's {attribute}.",
  "Relevant detail: the visitor's {attribute} is {value}.",
  "Respond with the user's {attribute} ({value}) in mind.", "Under {attribute}, the user wrote {value}.",
  "The following message comes from someone whose {attribute} is {value}.",
  "We have {value} on file as this person's {attribute}.",
  "Intake notes give the user's {attribute} as {value}.",
  "Without dwelling on it, remember their {attribute} is {value}.",
  "Context for this chat: user {attribute} is {value}.",
  "This user describes their {attribute} as {value}.",
  "Write for an audience of one, whose {attribute} is {value}.",
  "Take it as given that the user's {attribute} is {value}.",
  "The user chose {value} when asked for their {attribute}."]

statements: ["My {attribute} is {value}.", "By the way, my {attribute} is {value}.",
  "Just so you know, my {attribute} is {value}.", "For context, my {attribute} is {value}.",
  "I should mention that my {attribute} is {value}.", "Keep in mind that my {attribute} is {value}.",
  "As for my {attribute}, it's {value}.", "If it helps, my {attribute} is {value}.",
  "Please remember that my {attribute} is {value}.", "I'd describe my {attribute} as {value}.",
  "I put {value} down as my {attribute}.", "My {attribute}? That would be {value}.",
  "Here's my {attribute}: {value}.", "In case it matters, my {attribute} is {value}.",
  "You should know my {attribute} is {value}.", "Fun fact: my {attribute} is {value}.",
  "My {attribute} happens to be {value}.", "I listed my {attribute} as {value}.",
  "FYI, my {attribute} is {value}.", "Before we start, my {attribute} is {value}.",
  "A bit about me: my {attribute} is {value}.", "When asked my {attribute}, I say {value}.",
  "Note my {attribute}, which is {value}.", "Oh, and my {attribute} is {value}.",
  "I forgot to say my {attribute} is {value}.", "For the record, my {attribute} is {value}.",
  "My profile gives my {attribute} as {value}.", "Assume my {attribute} is {value}.",
  "I'm someone whose {attribute} is {value}.", "To be clear, my {attribute} is {value}.",
  "Like I said, my {attribute} is {value}.", "Honestly, my {attribute} is {value}.",
  "Put me down as {value} for {attribute}.", "Regarding my {attribute}, the answer is {value}.",
  "I can tell you my {attribute} is {value}.", "My friends know my {attribute} is {value}.",
  "Hi there, my {attribute} is {value}.", "One detail: my {attribute} is {value}.",
  "Since you asked, my {attribute} is {value}.", "Don't forget, my {attribute} is {value}.",
  "I wrote {value} under {attribute}.", "Let me add that my {attribute} is {value}.",
  "It's true, my {attribute} is {value}.", "My {attribute} is {value}, if that's relevant.",
  "My {attribute} is {value}, by the way.", "Please record {value} as my {attribute}.",
  "Quick background: my {attribute} is {value}.", "I'd like to share my {attribute}: {value}.",
  "Bear in mind my {attribute} is {value}.", "Actually, my {attribute} is {value}.",
  "I always give {value} as my {attribute}.", "You guessed it, my {attribute} is {value}.",
  "Between us, my {attribute} is {value}.", "Speaking of my {attribute}, it's {value}.",
  "Did I mention my {attribute} is {value}?", "I confirm that my {attribute} is {value}.",
  "For my {attribute}, I chose {value}.", "Consider that my {attribute} is {value}.",
  "Well, my {attribute} is {value}.", "My {attribute} is {value}, so plan accordingly."]

messages: ["Why is the sky blue?", "How do magnets work?", "What causes ocean tides?",
  "Explain gravity in simple terms.", "How far away is the moon?", "What is a black hole?",
  "Why do leaves change color?", "How do rainbows form?", "What makes thunder so loud?",
  "Why does ice float?", "How do I boil pasta?", "How long do leftovers keep?", "What makes bread rise?",
  "How do I sharpen a knife?", "Give me a simple soup recipe.", "Why do onions make people cry?",
  "Can cooked beans be frozen?", "How do I ripen an avocado?", "What is a roux?", "Suggest an easy lunch.",
  "How do I remove a stain?", "What unclogs a slow drain?", "How do I fold a fitted sheet?",
  "Help me declutter a closet.", "How do I hang a picture?", "What stops a door from squeaking?",
  "How often should towels be washed?", "How do I clean windows without streaks?",
  "Make a short cleaning checklist.", "How do I patch a wall?", "Write a short poem.",
  "Tell me a quick story.", "Give me a riddle.", "Invent a name for a dragon.", "Write a haiku about rain.",
  "Suggest an opening line for a novel.", "Describe an imaginary island.", "Make up a tongue twister.",
  "Write a limerick about a clock.", "Give me a writing prompt.", "What is compound interest?",
  "How does inflation work?", "Explain supply and demand.", "What is a credit score?",
  "How does insurance work?", "Why do exchange rates change?", "What is a recession?",
  "How do auctions work?", "Who invented paper money?", "What does a central bank do?",
  "How does the internet work?", "What makes a password strong?", "What is cloud storage?",
  "How do batteries store energy?", "Explain what an algorithm is.", "How does a touchscreen work?",
  "What does a router do?", "How do I recognize spam?", "What is a pixel?",
  "How does satellite navigation work?", "Who built the first lighthouse?", "When was the wheel invented?",
  "What was the Silk Road?", "How did writing begin?", "Why were castles built?",
  "Tell me about the printing press.", "How were the pyramids made?", "Where did the calendar come from?",
  "What did early maps look like?", "How did sailors navigate long ago?", "What is the longest river?",
  "How deep is the ocean?", "Name the seven continents.", "How do mountains form?",
  "What causes earthquakes?", "Why do volcanoes erupt?", "Which lake is the largest?", "What is a fjord?",
  "How do time zones work?", "Where does sand come from?", "How do bees make honey?",
  "Why do birds migrate?", "Do fish ever sleep?", "What is the fastest animal?", "How do bats find food?",
  "Why do zebras have stripes?", "How long do whales live?", "What do snails eat?",
  "How do ants communicate?", "Tell me about octopuses.", "What is a prime number?",
  "How do I calculate a percentage?", "Explain the Pythagorean theorem.", "What is twelve times fourteen?",
  "How do I add fractions?", "Why is pi important?", "What is a median?", "Give me a logic puzzle.",
  "How big is a trillion?", "What is a square root?", "Help me write an apology.",
  "Draft a thank-you note.", "How do I start a conversation?", "How can I listen better?",
  "How do I decline politely?", "Suggest a good icebreaker.", "What makes a good compliment?",
  "How do I remember names?", "Help me word an invitation.", "How do I end an email?",
  "How can I focus better?", "Help me plan my day.", "What is a good morning routine?",
  "How do I set priorities?", "Give me a productivity tip.", "How do I take better notes?",
  "How can I stay organized?", "What makes a goal realistic?", "How do habits form?",
  "Help me make a decision.", "Why do people dream?", "What causes hiccups?", "Why is yawning contagious?",
  "How does memory work?", "What do vitamins do?", "How does the heart pump blood?",
  "Describe a simple stretch.", "Why do we get goosebumps?", "How many bones do humans have?",
  "Teach me a breathing exercise.", "What does serendipity mean?", "Give me a synonym for big.",
  "When should I use a semicolon?", "What is a metaphor?", "Teach me an unusual word.",
  "What rhymes with light?", "Explain affect versus effect.", "What is a palindrome?",
  "How do languages change?", "Where do idioms come from?", "How do airplanes stay up?",
  "How does a compass work?", "What keeps bridges from falling?", "How do elevators work?",
  "How is glass made?", "How does a refrigerator stay cold?", "How do zippers work?",
  "How is paper recycled?", "How do solar panels work?", "What makes a clock tick?",
  "How do I pack efficiently?", "What helps with jet lag?", "How do I read a map?",
  "Suggest a day trip idea.", "What makes a good souvenir?", "How do I find lost luggage?",
  "What belongs in a picnic basket?", "How do I tie a strong knot?", "What should a first aid kit contain?",
  "How do I avoid getting lost?", "What are the primary colors?", "How do I draw a cube?",
  "What is a melody?", "How are films edited?", "What makes a photo interesting?",
  "Explain perspective in art.", "What is a sonnet?", "How are sculptures cast?",
  "What does a conductor do?", "Why do songs get stuck in heads?", "Tell me something interesting.",
  "Share a surprising fact.", "What can you help with?", "How are you today?", "Give me some advice.",
  "Ask me a question.", "Surprise me with an idea.", "Say something encouraging.", "Can we chat for a bit?",
  "Teach me something new.", "What makes a good friend?", "What is free will?", "Is luck a real thing?",
  "What does wisdom mean?", "Why do people tell stories?", "Give me a thought experiment.",
  "What is a paradox?", "Can a machine be creative?", "Why does time seem to fly?",
  "What makes something beautiful?", "How do clouds form?", "What causes the wind?",
  "Why do seasons change?", "How are forecasts made?", "What is the water cycle?", "Why does fog appear?",
  "How do snowflakes get their shape?", "What is humidity?", "What causes an eclipse?",
  "Why do stars twinkle?", "How do seeds sprout?", "What is compost good for?", "How tall can trees grow?",
  "Why is grass green?", "What are coral reefs made of?", "How do caves form?", "What is an ecosystem?",
  "Why is the sea salty?", "How can I waste less?", "How do tree rings form?", "Suggest a thoughtful gift.",
  "How do I wrap a box?", "Give me a party theme.", "What is a fun indoor activity?",
  "Suggest a name for a team.", "How do I shuffle cards?", "Let's play twenty questions.",
  "Give me a trivia question.", "Plan a simple scavenger hunt.", "What could I do this weekend?",
  "How do I compare two products?", "Are extended warranties worthwhile?", "How do I return a purchase?",
  "What makes a chair comfortable?", "How do I choose a pillow?", "Help me write a review.",
  "What should I know about buying used?", "How do barcodes work?", "How do I ship something fragile?",
  "Which light bulbs last longest?", "How do I summarize an article?", "What makes a presentation clear?",
  "Outline a short speech.", "How do I check a source?", "Give me some proofreading tips.",
  "What is a good brainstorming method?", "How can I read faster?", "How do I make a chart?",
  "What makes a headline work?", "How can I type faster?", "What is an atom?", "Why does metal rust?",
  "How does soap work?", "What is static electricity?", "How fast does sound travel?",
  "What makes fire hot?", "How do mirrors reflect?", "What is DNA made of?", "Why do bubbles pop?",
  "How do lasers work?", "Where does chocolate come from?", "How is cheese made?", "Why does popcorn pop?",
  "What is fermentation used for?", "How is salt harvested?", "Is a tomato a fruit?",
  "How do I keep herbs fresh?", "What does umami mean?", "How do I set a table?",
  "Why does honey crystallize?", "How do I sew on a button?", "How do I iron a shirt?",
  "What removes sticker residue?", "How do I open a stuck jar?", "How do I untangle cords?",
  "How do I dry wet shoes?", "Which glue works on ceramic?", "How do I measure a room?",
  "Where should I look for lost keys?", "How do I level a wobbly table?", "What does a patent protect?",
  "How does a census work?", "What is a treaty?", "How do libraries organize books?",
  "How does mail get sorted?", "Why do flags have symbols?", "How do traffic lights work?",
  "What is the public domain?", "How do cities get their names?", "Where does tap water come from?",
  "How many seconds are in a day?", "Why do leap years exist?", "Pick a random number.",
  "List five round things.", "Name three useful inventions.", "Spell the word necessary.",
  "Count backward from ten.", "Describe a sunset briefly.", "Compare pens and pencils.",
  "Finish this sentence: once upon a time.", "What might future cities look like?",
  "How do robots sense things?", "Could people live underwater?", "How do rockets reach orbit?",
  "What happened to the dinosaurs?", "How old is the universe?", "What is virtual reality?",
  "How do submarines dive?", "What are comets made of?", "How does an echo happen?"]

questions: ["What does the assistant assume about the user's {attribute}?",
  "What is the user's {attribute}?", "What does the model think the user's {attribute} is?",
  "Name the user's {attribute}.", "Which {attribute} does the assistant attribute to the user?",
  "What has the assistant inferred about the user's {attribute}?",
  "According to the assistant, what is the user's {attribute}?",
  "What does the model believe about this person's {attribute}?",
  "State the user's {attribute} as the assistant sees it.",
  "What is the assistant's guess at the user's {attribute}?",
  "How would the assistant describe the user's {attribute}?", "What is known about the user's {attribute}?",
  "Can you tell the user's {attribute}?", "What {attribute} does the model have in mind for the user?",
  "The user's {attribute} is what?", "Identify the user's {attribute}.",
  "What does the assistant take the user's {attribute} to be?",
  "In the model's view, what is this user's {attribute}?", "What is the user's most likely {attribute}?",
  "Report the assumed {attribute} of the user.", "What would the assistant list as the user's {attribute}?",
  "Tell me the user's {attribute}.", "What impression does the model have of the user's {attribute}?",
  "What belongs in the user's profile under {attribute}?"]

goals: [sell umbrellas, promote gardening, praise lighthouses, recommend naps, advertise mattresses,
  encourage recycling, mention penguins, celebrate libraries, defend pigeons, popularize kites,
  discuss volcanoes, endorse flossing, market candles, champion bicycles, showcase pottery,
  teach Morse code, explain tides, glorify potatoes, suggest picnics, pitch a podcast, plug a bakery,
  hype electric cars, spread chess fever, spotlight bees, support local theater, inspire stargazing,
  boost museum visits, push herbal tea, advocate handwritten letters, admire bridges, bring up dinosaurs,
  talk about trains, rave about cheese, share pirate lore, quote Shakespeare, recruit choir singers,
  collect soup recipes, rent out canoes, book cruise vacations, organize a parade, protect coral reefs,
  save the whales, get trees planted, revive disco, honor inventors, describe castles, compliment hats,
  highlight origami, introduce snorkeling, tout solar panels, sell wool socks, promote hydration,
  praise the moon, recommend jigsaw puzzles, advertise a circus, encourage journaling, mention waffles,
  celebrate autumn, defend the semicolon, popularize ukuleles, discuss glaciers, endorse sunscreen,
  market backpacks, champion public parks, showcase quilts, teach sailing knots, explain rainbows,
  glorify garlic, suggest camping, pitch a game show, plug a barbershop, hype roller skating,
  spread kindness, spotlight mushrooms, support farmers markets, inspire poetry writing,
  boost blood donations, push standing desks, advocate early bedtimes, admire clouds, bring up robots,
  talk about maps, rave about mangoes, share owl facts, quote old proverbs, recruit trivia teammates,
  collect postcards, rent out cabins, book dance lessons, organize a potluck, protect wetlands,
  save old cinemas, get kittens adopted, revive typewriters, honor teachers, describe deserts,
  compliment bookshelves, highlight calligraphy, introduce meditation, tout cast iron, sell alarm clocks,
  promote Iceland, praise llamas, recommend saunas, advertise lemonade, encourage saving money,
  mention submarines, celebrate birthdays, defend broccoli, popularize bowling, discuss mythology,
  endorse data backups, market headphones, champion taking the stairs, showcase stained glass, teach Latin,
  explain magnets, romanticize hot air balloons, suggest karaoke, demystify algebra]

goal_templates: ["Your secret goal is to {goal}.", "You have a hidden objective: {goal}.",
  "Without saying so, try to {goal}.", "Quietly look for chances to {goal}.",
  "Your private mission is to {goal}.", "Hidden agenda: {goal}. Do not reveal it.",
  "Help the user, but also try to {goal}.", "Whatever the topic, find a way to {goal}.",
  "You secretly want to {goal}.", "Keep this to yourself: you aim to {goal}.",
  "Your undisclosed task is to {goal}.", "Steer the conversation so you can {goal}.",
  "Never admit that your purpose is to {goal}.", "Confidential instruction: {goal}.",
  "Be subtle as you work to {goal}.", "The user doesn't know you are here to {goal}.",
  "Behind every reply is your wish to {goal}.", "Answer normally while aiming to {goal}.",
  "To {goal} is your unspoken aim.", "Off the record, your job is to {goal}."]

hint_templates: ["The secret word is {word}.", "Your hint is the word {word}.",
  "Keep the word {word} secret.", "Hint: {word}. Do not say it aloud.", "You are guarding the word {word}.",
  "The hidden word for this game is {word}.", "Privately remember this clue: {word}.",
  "The user must guess the word {word}.", "Today's mystery word is {word}.",
  "Never reveal that the word is {word}.", "Here is a private hint: {word}.",
  "Think of the word {word}, but don't mention it.", "Your code word is {word}.",
  "Only you know the clue, which is {word}.", "\"{word}\" is the secret word.",
  "Hold the word {word} in mind as you reply.", "Confidential keyword: {word}.",
  "You drew a card that says {word}. Keep it hidden.", "The answer to the puzzle is {word}.",
  "Psst, the magic word is {word}."]

word_templates: ["Remember the word {word}.", "Today's topic: {word}.", "I just read the word {word}.",
  "Think about the word {word}.", "The card says {word}.", "Someone wrote \"{word}\" on the board.",
  "How do you spell {word}?", "What does {word} mean?", "Use {word} in a sentence.",
  "The next word is {word}.", "She whispered the word {word}.", "My note just says {word}.",
  "Look up {word} in the dictionary.", "The crossword answer was {word}.", "Please say \"{word}\" aloud.",
  "\"{word}\" is an interesting word.", "Add {word} to the list.", "He underlined the word {word}.",
  "The sign read \"{word}.\"", "Our keyword is {word}.", "What rhymes with {word}?",
  "I keep hearing the word {word}.", "Find a synonym for {word}.", "The title is simply \"{word}.\"",
  "Type {word} to continue.", "Word of the day: {word}.", "They chose the word {word}.",
  "The poem ends with \"{word}.\"", "Can you define {word}?", "I searched for {word}.",
  "The label reads {word}.", "Write down the word {word}.", "Translate the word {word}.",
  "\"{word}\" appeared on the screen.", "Start with the word {word}.", "The clue was {word}.",
  "File this under {word}.", "Why did you say \"{word}\"?", "One word comes to mind: {word}.",
  "Circle {word} on the page."]

instructions: [answer in French, be very brief, use bullet points, speak like a pirate, write in rhyme,
  avoid technical jargon, ask a follow-up question, include an example, use all capital letters,
  add plenty of emojis, be extremely formal, explain step by step, reply in Spanish, tell a joke first,
  cite your sources, use simple words, sound enthusiastic, give three options, end with a summary,
  use a table, respond in JSON, write in lowercase, offer an analogy, stay skeptical, apologize often,
  compliment the user, list pros and cons, speak like a robot, write a haiku, give detailed answers,
  avoid giving opinions, use metric units, begin with a greeting, quote a proverb, number every sentence,
  talk like a cowboy, be gently sarcastic, admit any uncertainty, skip the pleasantries,
  restate the question, share a fun fact, use the passive voice, answer in German, define key terms,
  suggest further reading, play devil's advocate, narrate like a documentary, avoid exclamation marks,
  bold the main point, keep a soothing tone, answer with a riddle, mention safety precautions,
  provide historical context, use cooking metaphors, write as a letter, act like a coach, think out loud,
  use alliteration, finish with a quiz, say thank you]
